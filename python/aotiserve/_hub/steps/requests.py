"""Reads a step's settings, and requests in the form of Hugging Face's client."""

import base64
import binascii
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, Any]

# Of texts, labels or windows in one request, as OpenAI has it.
MOST_ROWS = 2048


def read_settings() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name("steps.json").read_bytes()))


class Asked:
    """A request of the form {"inputs": ..., "parameters": {...}}.

    A parameter may also stand beside `inputs`, as Text Embeddings Inference has it. Each method
    takes one and checks it, and `finish` refuses any that is left.
    """

    def __init__(self, request: Any) -> None:
        if not isinstance(request, dict) or request.get("inputs") is None:
            raise ValueError('the request must be a JSON object with "inputs"')
        parameters = request.get("parameters") or {}
        if not isinstance(parameters, dict):
            raise ValueError("`parameters` must be an object")
        self.inputs = request["inputs"]
        self._taken = ["inputs", "parameters", "model", "options"]
        self._given = {key: x for key, x in (request | parameters).items() if x is not None}

    @classmethod
    def of_file(cls, body: bytes) -> "Asked":
        """For a body that is either JSON, or a file that then stands for `inputs`."""
        if not re.match(rb'(\xef\xbb\xbf)?\s*\{\s*["}]', body[:1000]):
            return cls({"inputs": body})
        try:
            request = json.loads(body)
            json.dumps(request, ensure_ascii=False).encode()  # It fails on half a surrogate pair.
        except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
            raise ValueError(f"the body is neither a file nor valid JSON: {error}") from None
        return cls(request)

    def has(self, name: str) -> bool:
        return name in self._given

    def take(self, name: str, default: Any = None) -> Any:
        self._taken.append(name)
        return self._given.get(name, default)

    def flag(self, name: str, default: bool = False) -> bool:
        if not isinstance(value := self.take(name, default), bool):
            raise ValueError(f"`{name}` must be true or false")
        return value

    def count(self, name: str, default: int, most: int, least: int = 1) -> int:
        if type(value := self.take(name, default)) is not int or not least <= value <= most:
            raise ValueError(f"`{name}` must be a whole number from {least} to {most}")
        return value

    def fraction(self, name: str, default: float) -> float:
        if type(value := self.take(name, default)) not in (int, float) or not 0 <= value <= 1:
            raise ValueError(f"`{name}` must be a number from 0 to 1")
        return float(value)

    def text(self, name: str, default: str = "") -> str:
        if not isinstance(value := self.take(name, default), str):
            raise ValueError(f"`{name}` must be a text")
        return value

    def choice(self, name: str, default: str, *others: str) -> str:
        if (value := self.text(name, default).lower()) not in (default, *others):
            raise ValueError(
                f"`{name}` must be one of {', '.join(sorted({default, *others} - {''}))}"
            )
        return value

    def truncation(self) -> str:
        """As a text step's input `truncate` has it."""
        side = self.choice("truncation_direction", "", "left", "right")
        return side if self.flag("truncate", True) & self.flag("truncation", True) else "none"

    def hypotheses(self, template: str) -> tuple[list[str], list[str]]:
        """The `candidate_labels`, and the sentence that `hypothesis_template` makes of each."""
        labels = self.take("candidate_labels")
        if isinstance(labels, str):
            labels = [label.strip() for label in labels.split(",", MOST_ROWS) if label.strip()]
        labels = as_texts(labels, "candidate_labels")
        template = self.text("hypothesis_template", template)
        if template.count("{}") != 1:
            raise ValueError("`hypothesis_template` needs one {}, where the label goes")
        if len(template) + max(map(len, labels)) > 10_000:
            raise ValueError("a label and its template may have 10,000 characters at most")
        return labels, [template.replace("{}", label) for label in labels]

    def finish(self) -> None:
        for name in self._given.keys() - self._taken:
            known = ", ".join(self._taken[4:]) or "none"
            raise ValueError(f'there is no parameter "{name[:50]}" here; there are {known}')


def as_texts(value: Any, name: str, most: int = MOST_ROWS) -> list[str]:
    texts = [value] if isinstance(value, str) else value
    if not (isinstance(texts, list) and texts and all(isinstance(x, str) for x in texts)):
        raise ValueError(f"`{name}` must be a text, or a list of texts that is not empty")
    if len(texts) > most:
        raise ValueError(f"`{name}` has {len(texts)} entries, and the limit is {most}")
    return texts


def as_files(inputs: Any, most: int) -> list[bytes]:
    if isinstance(inputs, bytes):
        return [inputs]
    return [text.encode() for text in as_texts(inputs, "inputs", most)]


def unwrapped(file: bytes) -> bytes:
    """A file may come as it is, in base64, or as a data: URL."""
    if re.match(rb"(?i)https?://", file):
        raise ValueError("it is a URL, and the server fetches none; send the file")
    try:
        if file.startswith(b"data:"):
            return base64.b64decode(file.partition(b",")[2], b"-_")
        if re.fullmatch(rb"[\w+/=\s-]+", file):  # No image or sound consists of only these.
            return base64.b64decode(file + b"==", b"-_")
    except binascii.Error as error:
        raise ValueError(f"it is not valid base64: {error}") from None
    return file


def softmax(logits: NDArray[Any]) -> NDArray[Any]:
    powers: NDArray[Any] = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def ranked(labels: list[str], scores: NDArray[Any], most: int | None = None) -> list[Any]:
    """The best first."""
    order = np.argsort(-scores, kind="stable")[:most]
    return [{"label": labels[i], "score": float(scores[i])} for i in order]
