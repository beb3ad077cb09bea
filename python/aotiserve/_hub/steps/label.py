"""The step that names a classifier's best class. labels.txt has one name on each line."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Label:
    def __init__(self) -> None:
        names = Path(__file__).with_name("labels.txt").read_text(encoding="utf-8").splitlines()
        self._names = np.array(names, dtype=object)

    def __call__(self, scores: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        return {"label": self._names[scores.argmax(axis=1)], "score": scores.max(axis=1)}
