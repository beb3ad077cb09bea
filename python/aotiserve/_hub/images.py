"""What the recipes for images share, whichever library the model comes from.

A step decodes, resizes and crops. The package scales and normalises, so that a pixel travels
between them as three bytes.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from PIL import Image

from aotiserve._hub import ExportError, samples
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import FILE, JSON, Network, Step, Tensor
from aotiserve._hub.steps.image import MOST_IMAGES, Decode
from aotiserve._hub.trial import Tensors

# On a CPU a convolution is compiled for fewer than 16 rows or for more, never for both.
_MAX_BATCH_SIZE = {"cpu": 8, "cuda": 64}


@dataclasses.dataclass(frozen=True)
class Preparation:
    """How a library turns an RGB image into a model's input: as settings, and as its own code."""

    settings: dict[str, Any]  # For the step. Decode explains those that it has.
    scale: float
    mean: float | Sequence[float]
    std: float | Sequence[float]
    original: Callable[[Image.Image], torch.Tensor]

    def batch(self, files: Sequence[bytes]) -> torch.Tensor:
        """By the library's own code."""
        return torch.stack([self.original(samples.upright(file)) for file in files])

    def network(
        self, model: Any, answer: Callable[[Any, torch.Tensor], Tensors], options: Options
    ) -> Network:
        """`answer` gets the model and a batch in the form that the library would give it."""
        module = _ImageModel(model, answer, self, getattr(torch, options.loaded_in))
        return Network(
            module.to(options.device).eval(), {"pixels": {}}, _MAX_BATCH_SIZE[options.device]
        )

    def pixels(self, rows: str) -> dict[str, Tensor]:
        width, height = self.settings["crop"]
        return {"pixels": Tensor("uint8", [rows, height, width, 3])}

    def decode_step(self) -> Step:
        return Step(
            "decode",
            Decode,
            {"image": Tensor("bytes", ["n"])},
            self.pixels("n"),
            {"n": [1, MOST_IMAGES]},
        )

    def read_step(self, code: type) -> Step:
        """The first step of a pipeline for JSON. Its `notes` are for the last."""
        return Step("read", code, {"request": FILE}, self.pixels("rows") | {"notes": JSON})


class _ImageModel(torch.nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self,
        model: torch.nn.Module,
        answer: Callable[[Any, torch.Tensor], Tensors],
        preparation: Preparation,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.model, self.answer, self.dtype, self.scale = model, answer, dtype, preparation.scale
        for name, values in (("mean", preparation.mean), ("std", preparation.std)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).expand(3).clone())

    def forward(self, pixels: torch.Tensor) -> Tensors:
        values = ((pixels.float() * self.scale - self.mean) / self.std).permute(0, 3, 1, 2)
        return {
            name: x.float() for name, x in self.answer(self.model, values.to(self.dtype)).items()
        }


def load_processor(files: Files, options: Options) -> Any:
    return transformers.AutoImageProcessor.from_pretrained(
        files.folder, backend="pil", trust_remote_code=options.trust_remote_code
    )


def preparation_by(processor: Any, settings: dict[str, Any] | None = None) -> Preparation:
    """For a processor of transformers. Without `settings`, it must bring images to one size."""
    resample = Image.Resampling(processor.resample).name
    return Preparation(
        (settings or _geometry(processor)) | {"resample": resample},
        scale=processor.rescale_factor if processor.do_rescale else 1,
        mean=processor.image_mean if processor.do_normalize else 0,
        std=processor.image_std if processor.do_normalize else 1,
        original=lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
    )


def sides(size: Any) -> tuple[int, int] | None:
    return (size["width"], size["height"]) if size and size.get("height") else None


def _geometry(processor: Any) -> dict[str, Any]:
    """Knows the usual settings. The trial finds a processor that does more."""
    shorter = (processor.size or {}).get("shortest_edge")
    resize = sides(processor.size) or shorter
    crop = sides(processor.crop_size if processor.do_center_crop else processor.size)
    if shorter and getattr(processor, "crop_pct", None):  # ConvNeXt's rule, which ResNet shares.
        crop = (shorter, shorter)
        resize = int(shorter / processor.crop_pct) if shorter < 384 else crop
    if not (processor.do_resize and resize and crop):
        raise ExportError(f"its {type(processor).__name__} does not bring images to one size")
    return {"resize": resize, "crop": crop, "round_crop": False}
