"""What the recipes for images share, whichever library the model comes from.

The step decodes, resizes and crops. The package scales and normalises, so that a pixel travels
between them as three bytes.
"""

import dataclasses
import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from aotiserve._hub import samples
from aotiserve._hub.classifiers import label_step
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Arrays, Recipe, Step, Tensor

_MAX_IMAGES = 256  # In a request.
# On a CPU a convolution is compiled for fewer than 16 rows or for more, never for both.
_MAX_BATCH_SIZE = {"cpu": 8, "cuda": 64}


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The settings of steps/image.py, which explains them."""

    resize: int | tuple[int, int]
    crop: tuple[int, int]
    resample: str
    round_crop: bool = False


@dataclasses.dataclass(frozen=True)
class Preparation:
    """How a library turns an RGB image into a model's input: as settings, and as its own code."""

    geometry: Geometry
    scale: float
    mean: float | Sequence[float]
    std: float | Sequence[float]
    original: Callable[[Image.Image], torch.Tensor]


class _ImageModel(torch.nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self,
        model: torch.nn.Module,
        finish: Callable[[Any], torch.Tensor],
        preparation: Preparation,
        output: str,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.model, self.finish, self.output, self.dtype = model, finish, output, dtype
        self.scale = preparation.scale
        for name, values in (("mean", preparation.mean), ("std", preparation.std)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).expand(3).clone())

    def forward(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        values = (pixels.float() * self.scale - self.mean) / self.std
        return {self.output: self.answer(values.permute(0, 3, 1, 2))}

    def answer(self, values: torch.Tensor) -> torch.Tensor:
        return self.finish(self.model(values.to(self.dtype))).float()


def image_recipe(
    model: torch.nn.Module,
    finish: Callable[[Any], torch.Tensor],
    preparation: Preparation,
    options: Options,
    labels: Sequence[str] | None = None,
) -> Recipe:
    """`finish` turns the model's result into scores, or without `labels` into embeddings."""
    output = "scores" if labels else "embedding"
    whole = _ImageModel(model, finish, preparation, output, getattr(torch, options.loaded_in))

    def original(request: Arrays) -> Any:
        images = (ImageOps.exif_transpose(Image.open(io.BytesIO(f))) for f in request["image"])
        values = torch.stack([preparation.original(image.convert("RGB")) for image in images])
        return np.asarray(whole.answer(values.to(options.device)).cpu())

    width, height = preparation.geometry.crop
    decode = Step(
        role="decode",
        purpose="Decodes image files, turns them upright, resizes them and crops them.",
        template="image.py",
        script="steps.py",
        class_name="Decode",
        files={"steps.json": json.dumps(dataclasses.asdict(preparation.geometry)) + "\n"},
        inputs={"image": Tensor("bytes", ["n"])},
        outputs={"pixels": Tensor("uint8", ["n", height, width, 3])},
        max_rows=_MAX_IMAGES,
    )
    return Recipe(
        prepare=decode,
        model=whole.to(options.device).eval(),
        model_inputs={"pixels": {}},
        output=output,
        max_batch_size=_MAX_BATCH_SIZE[options.device],
        samples=[{"image": images} for images in samples.images()],
        original=original,
        label=label_step(labels, _MAX_IMAGES) if labels else None,
    )
