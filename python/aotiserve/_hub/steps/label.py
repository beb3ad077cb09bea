"""The last steps of a classifier. labels.txt has the name of a class on each line."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotiserve._hub.steps.requests import Arrays, Asked, ranked, sigmoid, softmax


def read_labels() -> list[str]:
    return Path(__file__).with_name("labels.txt").read_text(encoding="utf-8").splitlines()


class Label:
    """Names the class with the highest score."""

    def __init__(self) -> None:
        self._names = np.array(read_labels(), dtype=object)

    def __call__(self, scores: NDArray[np.float32]) -> Arrays:
        return {"label": self._names[scores.argmax(axis=1)], "score": scores.max(axis=1)}


def ranking_notes(asked: Asked, usual_function: str, usual_count: int) -> dict[str, Any]:
    """For Rank, which also needs `is_lone`."""
    function = asked.choice("function_to_apply", usual_function, "softmax", "sigmoid", "none")
    return {
        "function": "none" if asked.flag("raw_scores") else function,
        "top_k": asked.count("top_k", usual_count, most=1_000_000),
    }


class Rank:
    """Lists the classes of each row, with the best first."""

    def __init__(self) -> None:
        self._names = read_labels()

    def __call__(self, notes: Any, logits: NDArray[np.float32]) -> Arrays:
        scores = {"softmax": softmax, "sigmoid": sigmoid}.get(notes["function"], np.asarray)(logits)
        rows = [ranked(self._names, row, notes["top_k"]) for row in scores]
        return {"reply": rows[0] if notes["is_lone"] else rows}
