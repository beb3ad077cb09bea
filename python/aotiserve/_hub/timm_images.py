"""Loads timm's models, with their labels and their way of preparing an image."""

import math
from typing import Any

import torch

from aotiserve._hub import ExportError
from aotiserve._hub.files import Files
from aotiserve._hub.images import Preparation
from aotiserve._hub.options import Options


def load(files: Files, options: Options, **arguments: Any) -> Any:
    import timm  # It is slow to import, and other models do not need it.

    model = timm.create_model(f"local-dir:{files.folder}", pretrained=True, **arguments)
    return model.to(getattr(torch, options.loaded_in))


def labels(model: Any) -> list[str]:
    from timm.data import imagenet_info

    classes = range(model.num_classes)
    if names := model.pretrained_cfg.get("label_names"):
        return [names[str(i)] if isinstance(names, dict) else names[i] for i in classes]
    if subset := imagenet_info.infer_imagenet_subset(model):
        return list(map(imagenet_info.ImageNetInfo(subset).index_to_description, classes))
    return [f"LABEL_{i}" for i in classes]


def preparation(model: Any) -> Preparation:
    from timm.data.config import resolve_model_data_config
    from timm.data.transforms_factory import create_transform

    config = resolve_model_data_config(model)  # type: ignore[no-untyped-call]
    channels, height, width = config["input_size"]
    squashes = config["crop_mode"] == "squash"
    if channels != 3 or not (squashes or (config["crop_mode"] == "center" and width == height)):
        raise ExportError(f"its way of preparing an image is not supported: {config}")
    scaled = math.floor(width / config["crop_pct"]), math.floor(height / config["crop_pct"])
    settings = {
        "resize": scaled if squashes else scaled[0],
        "crop": (width, height),
        "resample": config["interpolation"].upper(),
        "round_crop": True,
    }
    return Preparation(settings, 1 / 255, config["mean"], config["std"], create_transform(**config))
