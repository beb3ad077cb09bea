"""Everything about one model that the package, the manifest and the check are made from."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from aotiserve._hub.options import Options

Arrays = dict[str, NDArray[Any]]


@dataclasses.dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: Sequence[int | str]
    default: str | None = None  # An input that has one is optional.


@dataclasses.dataclass(frozen=True)
class Step:
    """A Python step. In its shapes, `n` is the number of texts or images in a request."""

    role: str  # The end of its name in the manifest.
    purpose: str  # A comment for the manifest.
    template: str  # A file in steps/,
    script: str  # and the name of its copy.
    class_name: str
    files: Mapping[str, str]  # The text of each file that it reads.
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    max_rows: int


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A pipeline: a step that prepares a request, the model, and for a classifier one more step."""

    prepare: Step
    model: torch.nn.Module  # It takes `model_inputs` by keyword, and returns {output: float32}.
    model_inputs: Mapping[str, Mapping[str, Any]]  # With their settings in the manifest.
    output: str
    max_batch_size: int
    samples: Sequence[Arrays]  # Requests. The first is short, and is the export's example.
    original: Callable[[Arrays], NDArray[Any]]  # The `output` that the model's library gives.
    max_length: int | None = None  # Only text has a length.
    label: Step | None = None
    also_gives: Sequence[str] = ()  # Outputs of `model` beside `output`.

    @property
    def steps(self) -> list[Step]:
        return [self.prepare, self.label] if self.label else [self.prepare]


@dataclasses.dataclass(frozen=True)
class Made:
    """A recipe whose package is written."""

    recipe: Recipe
    options: Options  # With the dtype that was chosen.
    rounding: float  # The most that a value differs from the library's, as the server measures it.
