"""Recipes for models of images. Transformers loads timm's models too, by calling timm.

The step decodes, resizes and crops. The package scales and normalises, so that a pixel travels
between them as three bytes.
"""

import dataclasses
import io
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from aotiserve._hub import ExportError, samples
from aotiserve._hub.classifiers import label_step, load_classifier, to_scores
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Arrays, Recipe, Step, Tensor

_MAX_IMAGES = 256  # In a request.
# On a CPU a convolution is compiled for fewer than 16 rows or for more, never for both.
_MAX_BATCH_SIZE = {"cpu": 8, "cuda": 64}

_Finish = Callable[[Any], torch.Tensor]  # From the model's outputs to ours.


@dataclasses.dataclass(frozen=True)
class _Geometry:
    """The settings of steps/image.py. Sizes are (width, height)."""

    resize: int | tuple[int, int]  # One number is the shorter side.
    crop: tuple[int, int]
    resample: str
    round_crop: bool = False  # Whether half a pixel rounds to even, as in torchvision, or down.


@dataclasses.dataclass(frozen=True)
class _Colours:
    scale: float
    mean: Any
    std: Any


class _ImageModel(torch.nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, library_model: Any, colours: _Colours, output: str, finish: _Finish) -> None:
        super().__init__()
        self.model = library_model
        self.scale, self.output, self.finish = colours.scale, output, finish
        for name, values in (("mean", colours.mean), ("std", colours.std)):
            channels = torch.tensor(values, dtype=torch.float32, device=library_model.device)
            self.register_buffer(name, channels.expand(3).clone())

    def forward(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        values = ((pixels.float() * self.scale - self.mean) / self.std).permute(0, 3, 1, 2)
        return {self.output: self.finish(self.model(pixel_values=values.to(self.model.dtype)))}


def classification(folder: Path, options: Options) -> Recipe:
    model = load_classifier(transformers.AutoModelForImageClassification, folder, options)
    recipe = _recipe(model, "scores", lambda o: to_scores(o.logits, model.config), folder, options)
    return dataclasses.replace(recipe, label=label_step(model.config, _MAX_IMAGES))


def features(folder: Path, options: Options) -> Recipe:
    model, report = transformers.AutoModel.from_pretrained(
        folder,
        dtype=getattr(torch, options.dtype),
        trust_remote_code=options.trust_remote_code,
        output_loading_info=True,
    )
    # A ViT that was trained to classify has no pooler, and transformers makes up a random one.
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise ExportError(f"it has no weights for {needed[0]}")

    def finish(outputs: Any) -> torch.Tensor:
        pooled = None if missing else outputs.get("pooler_output")
        vector: torch.Tensor = outputs.last_hidden_state[:, 0] if pooled is None else pooled
        if pooled is None and vector.dim() != 2:
            raise ExportError("it gives a map of features, and not one vector for each image")
        return vector.flatten(1).float()

    return _recipe(model.to(options.device).eval(), "embedding", finish, folder, options)


def _recipe(model: Any, output: str, finish: _Finish, folder: Path, options: Options) -> Recipe:
    processor = transformers.AutoImageProcessor.from_pretrained(
        folder, backend="pil", trust_remote_code=options.trust_remote_code
    )
    read = _read_timm if hasattr(processor, "data_config") else _read_transformers
    geometry, colours = read(processor)

    def original(request: Arrays) -> Any:
        opened = (Image.open(io.BytesIO(data)) for data in request["image"])
        upright = [transformers.image_utils.load_image(image) for image in opened]
        values = processor(upright, return_tensors="pt")["pixel_values"]
        return np.asarray(finish(model(pixel_values=values.to(model.device, model.dtype))).cpu())

    width, height = geometry.crop
    decode = Step(
        role="decode",
        purpose="Decodes JPEG or PNG files, turns them upright, resizes them and crops them.",
        template="image.py",
        script="steps.py",
        class_name="Decode",
        files={"steps.json": json.dumps(dataclasses.asdict(geometry)) + "\n"},
        inputs={"image": Tensor("bytes", ["n"])},
        outputs={"pixels": Tensor("uint8", ["n", height, width, 3])},
        max_rows=_MAX_IMAGES,
    )
    return Recipe(
        prepare=decode,
        model=_ImageModel(model, colours, output, finish).eval(),
        model_inputs={"pixels": {}},
        output=output,
        max_batch_size=_MAX_BATCH_SIZE[options.device],
        samples=[{"image": images} for images in samples.images()],
        original=original,
    )


def _read_timm(processor: Any) -> tuple[_Geometry, _Colours]:
    config = processor.data_config
    channels, height, width = config["input_size"]
    squashes = config["crop_mode"] == "squash"
    if channels != 3 or not (squashes or (config["crop_mode"] == "center" and width == height)):
        raise ExportError(f"its way of preparing an image is not supported: {config}")
    scaled = math.floor(width / config["crop_pct"]), math.floor(height / config["crop_pct"])
    geometry = _Geometry(
        resize=scaled if squashes else scaled[0],
        crop=(width, height),
        resample=config["interpolation"].upper(),
        round_crop=True,
    )
    return geometry, _Colours(1 / 255, config["mean"], config["std"])


def _read_transformers(processor: Any) -> tuple[_Geometry, _Colours]:
    """Knows the usual settings. The check finds a processor that does more."""

    def sides(size: Any) -> tuple[int, int] | None:
        return (size["width"], size["height"]) if size and size.get("height") else None

    shorter = processor.size.get("shortest_edge")
    resize = sides(processor.size) or shorter
    crop = sides(processor.crop_size if processor.do_center_crop else processor.size)
    if shorter and getattr(processor, "crop_pct", None):  # ConvNeXt's rule, which ResNet shares.
        crop = (shorter, shorter)
        resize = int(shorter / processor.crop_pct) if shorter < 384 else crop
    if not (processor.do_resize and resize and crop):
        raise ExportError(f"its {type(processor).__name__} does not bring images to one size")
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    return (
        _Geometry(resize, crop, Image.Resampling(processor.resample).name),
        _Colours(processor.rescale_factor if processor.do_rescale else 1, mean, std),
    )
