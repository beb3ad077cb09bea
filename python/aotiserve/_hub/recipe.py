"""Everything about one model that its packages, its manifest and its check are made from."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

Values = dict[str, Any]  # By the tensor's name: arrays, and parsed JSON.


@dataclasses.dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: Sequence[int | str] | None = None  # Only `json` has none.
    default: str | None = None  # An input that has one is optional.


JSON = Tensor("json")
FILE = Tensor("bytes", [])
OPTION = Tensor("string", [], default="")


@dataclasses.dataclass(frozen=True)
class Step:
    """A Python step. The first line of its class's docstring is its comment in the manifest."""

    role: str  # The end of its name in the manifest.
    code: type  # Neither it nor what it uses may need torch, which a server's Python may lack.
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    dims: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)  # Their bounds.


@dataclasses.dataclass(frozen=True)
class Axis:
    """A size that may change from one request to the next."""

    name: str
    most: int
    least: int = 1


@dataclasses.dataclass(frozen=True)
class Network:
    """What is compiled into one package."""

    module: torch.nn.Module  # It takes `inputs` by keyword, and returns a dict of float32 outputs.
    inputs: Mapping[str, Mapping[str, Any]]  # With their settings in the manifest.
    max_batch_size: int
    axes: Sequence[Axis] = ()  # Those after the rows, which every input has.
    lengths: str | None = None  # The tensor that says how much of each row is not padding.
    role: str = "model"

    @property
    def file(self) -> str:
        return f"{self.role}.pt2"


Parts = Sequence[Step | Network]


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """One way to call the model. A step's inputs come from earlier ones, or from the request."""

    steps: Parts
    outputs: Sequence[str] | Mapping[str, Any]  # As the manifest has them.
    samples: Sequence[Values]  # Requests. The first is short, and is the export's example.
    original: Callable[[Values], Values]  # What the model's library gives for some of the tensors.
    routes: Sequence[str] = ()  # The HTTP paths at which it answers.
    role: str = ""  # Empty for the model itself.


@dataclasses.dataclass(frozen=True)
class Recipe:
    pipelines: Sequence[Pipeline]  # The first is the model itself.
    settings: Mapping[str, Any]  # For the steps, in steps.json.
    files: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Others that they read.
    info: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # For /info.

    @property
    def steps(self) -> list[Step]:
        return list({x.role: x for x in self._parts() if isinstance(x, Step)}.values())

    @property
    def networks(self) -> list[Network]:
        return list({x.role: x for x in self._parts() if isinstance(x, Network)}.values())

    def _parts(self) -> Parts:
        return [part for pipeline in self.pipelines for part in pipeline.steps]


def reply_step(code: type, **shapes: Sequence[int | str]) -> Step:
    """The last step of a pipeline for JSON. `shapes` are of the networks' outputs that it takes."""
    outputs = {name: Tensor("float32", shape) for name, shape in shapes.items()}
    return Step("reply", code, {"notes": JSON} | outputs, {"reply": JSON})


def json_pipeline(
    steps: Parts,
    samples: Sequence[Any],
    original: Callable[[Any], Any],
    routes: Sequence[str] = ("/",),
    role: str = "",
) -> Pipeline:
    """From a `request` to a `reply`. The samples are bodies, and `original` replies to one."""
    requests = [{"request": sample} for sample in samples]
    return Pipeline(
        steps, ["reply"], requests, lambda x: {"reply": original(x["request"])}, routes, role
    )
