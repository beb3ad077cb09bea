"""What classifiers of text and of images share."""

from collections.abc import Sequence
from typing import Any

import torch

from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Step, Tensor
from aotiserve._hub.steps.label import Label
from aotiserve._hub.trial import Tensors

# Those of a pipeline that ends in the label step.
OUTPUTS = {"label": {}, "score": {}, "scores": {"labels": "labels.txt"}}


def load_model(auto_class: Any, files: Files, options: Options) -> Any:
    model = auto_class.from_pretrained(
        files.folder,
        dtype=getattr(torch, options.loaded_in),
        trust_remote_code=options.trust_remote_code,
    )
    return model.to(options.device).eval()


def function_of(config: Any) -> str:
    """What turns logits into scores, by the rule of the pipelines in transformers."""
    if config.problem_type == "regression":
        return "none"
    is_apart = config.problem_type == "multi_label_classification" or config.num_labels == 1
    return "sigmoid" if is_apart else "softmax"


def with_scores(logits: torch.Tensor, function: str) -> Tensors:
    logits = logits.float()
    scores = {"softmax": logits.softmax(dim=-1), "sigmoid": logits.sigmoid()}
    return {"scores": scores.get(function, logits.clone()), "logits": logits}


def labels_of(config: Any) -> list[str]:
    return [str(config.id2label[i]) for i in range(config.num_labels)]


def label_file(labels: Sequence[str]) -> dict[str, str]:
    lines = (" ".join(label.splitlines()) or str(i) for i, label in enumerate(labels))
    return {"labels.txt": "".join(f"{line}\n" for line in lines)}


def label_step(labels: Sequence[str], max_rows: int) -> Step:
    outputs = {"label": Tensor("string", ["n"]), "score": Tensor("float32", ["n"])}
    return Step(
        "label",
        Label,
        {"scores": Tensor("float32", ["n", len(labels)])},
        outputs,
        {"n": [1, max_rows]},
    )


def model_type(kind: str, labels: Sequence[str]) -> dict[str, Any]:
    """As /info has it."""
    numbers = {label: i for i, label in enumerate(labels)}
    return {kind: {"id2label": dict(enumerate(labels)), "label2id": numbers}}
