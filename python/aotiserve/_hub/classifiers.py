"""What classifiers of text and of images share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Step, Tensor


def load_classifier(auto_class: Any, folder: Path, options: Options) -> Any:
    model = auto_class.from_pretrained(
        folder,
        dtype=getattr(torch, options.loaded_in),
        trust_remote_code=options.trust_remote_code,
    )
    return model.to(options.device).eval()


def to_scores(logits: torch.Tensor, config: Any) -> torch.Tensor:
    """Follows the rule of the pipelines in transformers."""
    logits = logits.float()
    if config.problem_type == "regression":
        return logits
    if config.problem_type == "multi_label_classification" or config.num_labels == 1:
        return logits.sigmoid()
    return logits.softmax(dim=-1)


def labels_of(config: Any) -> list[str]:
    return [str(config.id2label[i]) for i in range(config.num_labels)]


def label_step(labels: Sequence[str], max_rows: int) -> Step:
    lines = (" ".join(label.splitlines()) or str(i) for i, label in enumerate(labels))
    return Step(
        role="label",
        purpose="Names the class with the highest score.",
        template="label.py",
        script="label.py",
        class_name="Label",
        files={"labels.txt": "".join(f"{line}\n" for line in lines)},
        inputs={"scores": Tensor("float32", ["n", len(labels)])},
        outputs={"label": Tensor("string", ["n"]), "score": Tensor("float32", ["n"])},
        max_rows=max_rows,
    )
