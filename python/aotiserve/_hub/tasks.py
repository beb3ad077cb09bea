"""Tells what a model is for, from its settings alone, so before its weights are downloaded."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aotiserve._hub import ExportError

TASKS = ("embedding", "rerank", "text-classification", "image-classification", "image-features")
NEEDS_OWN_CODE = (
    "it needs Python code of its own. If you have read that code and trust it, "
    "run `aotiserve export` with --trust-remote-code and --revision"
)


def detect_task(folder: Path) -> str:
    config = _read(folder / "config.json")
    architecture = (config.get("architectures") or ["model of no stated architecture"])[0]

    if (folder / "modules.json").exists():
        kind = _read(folder / "config_sentence_transformers.json").get("model_type")
        if kind in (None, "SentenceTransformer"):
            return "embedding"
        if kind != "CrossEncoder":
            raise _unsupported(kind)
    if not config:
        raise ExportError("it has no config.json, so it is no model for transformers or timm")
    if is_timm(folder):
        classifies = config.get("num_classes") and not is_image_tower(folder)
        return "image-classification" if classifies else "image-features"
    if architecture.endswith("ForSequenceClassification"):
        labels = len(config.get("id2label", ())) or config.get("num_labels")
        return "rerank" if labels == 1 else "text-classification"
    if "ForImageClassification" in architecture:
        return "image-classification"
    takes_images = "image_mean" in _read(folder / "preprocessor_config.json")
    is_one_encoder = "text_config" not in config and not config.get("is_encoder_decoder")
    if takes_images and is_one_encoder and architecture.endswith("Model"):
        return "image-features"
    raise _unsupported(architecture)


def is_timm(folder: Path) -> bool:
    config = _read(folder / "config.json")
    return "architecture" in config and config.get("model_type") in (None, "timm_wrapper")


def is_image_tower(folder: Path) -> bool:
    """Whether a timm model is half of a CLIP, whose head gives an embedding and no classes."""
    config = _read(folder / "config.json")
    config = config.get("pretrained_cfg", {}) | config
    name = f"{config['architecture']}.{config.get('tag')}"
    is_from_clip = re.search("clip|pe_core", name) and not re.search(r"[._]ft_", name)
    return bool(
        is_from_clip and config.get("num_classes", 1) % 16 == 0 and not config.get("label_names")
    )


def has_own_code(folder: Path) -> bool:
    """Unless that code is trusted, transformers uses a class of its own that may differ."""
    files = ("config.json", "tokenizer_config.json", "preprocessor_config.json")
    return any(_read(folder / name).get("auto_map") for name in files)


def prompts_named_in(folder: Path) -> Iterable[str]:
    """sentence-transformers adds names that the model's makers did not give."""
    return _read(folder / "config_sentence_transformers.json").get("prompts") or ()


def _unsupported(kind: str) -> ExportError:
    return ExportError(
        f"it is a {kind}, which is for none of the tasks that can be exported: {', '.join(TASKS)}. "
        "If it suits one of them, name that with `aotiserve export --task`. For any other task, "
        "compile the model with aotiserve.export() and serve the package"
    )


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (TypeError, ValueError) as error:
        raise ExportError(f"{file} is damaged: {error}") from error
