"""Recipes for timm's models."""

import math
from pathlib import Path
from typing import Any

import torch

from aotiserve._hub import ExportError
from aotiserve._hub.images import Geometry, Preparation, image_recipe
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Recipe
from aotiserve._hub.tasks import is_image_tower


def classification(folder: Path, options: Options) -> Recipe:
    model = _load(folder, options)
    if is_image_tower(folder):
        raise ExportError(
            "it is the image tower of a CLIP model, and gives embeddings. If it was trained to "
            "classify since, list its classes as label_names in its config.json"
        )
    if not model.num_classes:
        raise ExportError("it was not trained to classify: it has no classes")
    preparation, labels = _preparation(model), _labels(model)
    return image_recipe(model, lambda x: x.float().softmax(dim=-1), preparation, options, labels)


def features(folder: Path, options: Options) -> Recipe:
    model = _load(folder, options, **({} if is_image_tower(folder) else {"num_classes": 0}))
    return image_recipe(model, lambda x: x, _preparation(model), options)


def _load(folder: Path, options: Options, **arguments: Any) -> Any:
    import timm  # It is slow to import, and other models do not need it.

    model = timm.create_model(f"local-dir:{folder}", pretrained=True, **arguments)
    return model.to(getattr(torch, options.loaded_in))


def _labels(model: Any) -> list[str]:
    from timm.data import imagenet_info

    classes = range(model.num_classes)
    if names := model.pretrained_cfg.get("label_names"):
        return [names[str(i)] if isinstance(names, dict) else names[i] for i in classes]
    if subset := imagenet_info.infer_imagenet_subset(model):
        return list(map(imagenet_info.ImageNetInfo(subset).index_to_description, classes))
    return [f"LABEL_{i}" for i in classes]


def _preparation(model: Any) -> Preparation:
    from timm.data.config import resolve_model_data_config
    from timm.data.transforms_factory import create_transform

    config = resolve_model_data_config(model)  # type: ignore[no-untyped-call]
    channels, height, width = config["input_size"]
    squashes = config["crop_mode"] == "squash"
    if channels != 3 or not (squashes or (config["crop_mode"] == "center" and width == height)):
        raise ExportError(f"its way of preparing an image is not supported: {config}")
    scaled = math.floor(width / config["crop_pct"]), math.floor(height / config["crop_pct"])
    geometry = Geometry(
        resize=scaled if squashes else scaled[0],
        crop=(width, height),
        resample=config["interpolation"].upper(),
        round_crop=True,
    )
    return Preparation(geometry, 1 / 255, config["mean"], config["std"], create_transform(**config))
