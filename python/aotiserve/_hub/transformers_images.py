"""Recipes for the image models of transformers."""

from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from aotiserve._hub import ExportError
from aotiserve._hub.classifiers import labels_of, load_classifier, to_scores
from aotiserve._hub.images import Geometry, Preparation, image_recipe
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Recipe


def classification(folder: Path, options: Options) -> Recipe:
    model = load_classifier(transformers.AutoModelForImageClassification, folder, options)

    def finish(outputs: Any) -> torch.Tensor:
        return to_scores(outputs.logits, model.config)

    preparation = _preparation(folder, options)
    return image_recipe(model, finish, preparation, options, labels_of(model.config))


def features(folder: Path, options: Options) -> Recipe:
    model, report = transformers.AutoModel.from_pretrained(
        folder,
        dtype=getattr(torch, options.loaded_in),
        trust_remote_code=options.trust_remote_code,
        output_loading_info=True,
    )
    # A ViT that was trained to classify has no pooler, and transformers makes up a random one.
    lacks_pooler = any(key.startswith("pooler.") for key in report["missing_keys"])

    def finish(outputs: Any) -> torch.Tensor:
        pooled = None if lacks_pooler else outputs.get("pooler_output")
        vector: torch.Tensor = outputs.last_hidden_state[:, 0] if pooled is None else pooled
        if pooled is None and vector.dim() != 2:
            raise ExportError("it gives a map of features, and not one vector for each image")
        return vector.flatten(1)

    return image_recipe(model, finish, _preparation(folder, options), options)


def _preparation(folder: Path, options: Options) -> Preparation:
    """Knows the usual settings. The check finds a processor that does more."""
    processor = transformers.AutoImageProcessor.from_pretrained(
        folder, backend="pil", trust_remote_code=options.trust_remote_code
    )
    shorter = (processor.size or {}).get("shortest_edge")
    resize = _sides(processor.size) or shorter
    crop = _sides(processor.crop_size if processor.do_center_crop else processor.size)
    if shorter and getattr(processor, "crop_pct", None):  # ConvNeXt's rule, which ResNet shares.
        crop = (shorter, shorter)
        resize = int(shorter / processor.crop_pct) if shorter < 384 else crop
    if not (processor.do_resize and resize and crop):
        raise ExportError(f"its {type(processor).__name__} does not bring images to one size")
    return Preparation(
        Geometry(resize, crop, Image.Resampling(processor.resample).name),
        scale=processor.rescale_factor if processor.do_rescale else 1,
        mean=processor.image_mean if processor.do_normalize else 0,
        std=processor.image_std if processor.do_normalize else 1,
        original=lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
    )


def _sides(size: Any) -> tuple[int, int] | None:
    return (size["width"], size["height"]) if size and size.get("height") else None
