"""Steps that turn text into tokens. They need numpy and tokenizers.

tokenizer.json says how to split a text, and where to cut it. steps.json has the rest:

    tensors           the inputs of the model
    pad_id            the token that fills up short rows
    prompts           the text that each `prompt_name` puts before every text
    default_prompt    the text to put there when a request names no prompt
    unpooled_tokens   for each prompt, how many tokens the model leaves out when it pools
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Arrays = dict[str, NDArray[Any]]

# Threads here would take cores from the model. To tokenize faster, raise the step's `instances`.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

# Far more than ordinary text has.
CHARACTERS_PER_TOKEN = 32


class _TextStep:
    def __init__(self) -> None:
        folder = Path(__file__).parent
        self._settings = json.loads((folder / "steps.json").read_bytes())
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._truncation: dict[str, Any] = dict(self._tokenizer.truncation or {})
        self._max_length: int = self._truncation["max_length"]

    def _encode(self, texts: Sequence[str | tuple[str, str]]) -> Arrays:
        encodings = self._tokenizer.encode_batch_fast(texts)
        arrays = self._pad([encoding.ids for encoding in encodings])
        if "token_type_ids" in arrays:
            for row, encoding in zip(arrays["token_type_ids"], encodings, strict=True):
                row[: len(encoding)] = encoding.type_ids
        return arrays

    def _pad(self, rows: Sequence[Sequence[int]]) -> Arrays:
        """Pads on the right, which lets the server cut short rows back to their own length."""
        counts = np.array([len(row) for row in rows], dtype=np.int64)
        if not counts.all():
            raise ValueError(f"text {counts.argmin()} has no tokens, and the model needs one")
        mask = (np.arange(counts.max()) < counts[:, None]).astype(np.int64)
        ids = np.full_like(mask, self._settings["pad_id"])
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        arrays = {"input_ids": ids, "attention_mask": mask, "token_count": counts}
        if "token_type_ids" in self._settings["tensors"]:
            arrays["token_type_ids"] = np.zeros_like(mask)
        return arrays

    def _shorten(self, text: str, tokens: int) -> str:
        """Drops text far past `tokens` tokens, since splitting it would keep others waiting."""
        size = CHARACTERS_PER_TOKEN * tokens
        while 2 * size < len(text):
            part = text[:size] if self._truncation["direction"] == "right" else text[-size:]
            # The margin covers the last word, which splits differently once it is cut.
            if len(self._spans(part)) > tokens + 128:
                return part
            size *= 4
        return text

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Where each token of the whole text starts and ends."""
        self._tokenizer.no_truncation()
        try:
            return list(self._tokenizer.encode(text, add_special_tokens=False).offsets)
        finally:
            self._tokenizer.enable_truncation(**self._truncation)


class Tokenize(_TextStep):
    """Gives a row for each text."""

    def __call__(self, text: NDArray[Any], prompt_name: Any = "", text_format: Any = "") -> Arrays:
        prompt_name, text_format = str(prompt_name), str(text_format)
        if text_format == "token_ids":
            if prompt_name:
                raise ValueError("a prompt cannot be put before token ids; send text")
            prompt = ""
            arrays = self._pad([self._read_ids(ids, row) for row, ids in enumerate(text)])
        elif text_format == "":
            prompt = self._prompt(prompt_name)
            arrays = self._encode([self._shorten(prompt + t, self._max_length) for t in text])
        else:
            raise ValueError(f'text_format is "{text_format[:50]}", not "token_ids" or empty')
        if "pooling_mask" in self._settings["tensors"]:
            arrays["pooling_mask"] = arrays["attention_mask"].copy()
            arrays["pooling_mask"][:, : self._settings["unpooled_tokens"].get(prompt, 0)] = 0
        return arrays

    def _prompt(self, name: str) -> str:
        prompts: dict[str, str] = self._settings.get("prompts", {})
        if not name:
            return str(self._settings.get("default_prompt", ""))
        if name not in prompts:
            known = ", ".join(prompts) or "none"
            raise ValueError(f'the model has no prompt named "{name[:50]}"; it has {known}')
        return prompts[name]

    def _read_ids(self, text: str, row: int) -> list[int]:
        """The ids reach the model as they are, so they must include its special tokens."""
        words = text.split(maxsplit=self._max_length)
        if len(words) > self._max_length:
            raise ValueError(f"text {row} has more token ids than the model's {self._max_length}")
        for word in words:
            is_number = word.isdecimal() and len(word) < 10
            if not is_number or self._tokenizer.id_to_token(int(word)) is None:
                raise ValueError(
                    f"text {row} has the token id {word[:20]}, which is not in the model's "
                    "vocabulary; send text, or ids from the model's own tokenizer"
                )
        return [int(word) for word in words]


class TokenizePairs(_TextStep):
    """Gives a row for each document, with the query before it."""

    def __call__(self, query: NDArray[Any], documents: NDArray[Any]) -> Arrays:
        # Every row repeats the query, so a small request could make a great deal of work.
        limit = CHARACTERS_PER_TOKEN * self._max_length
        if len(query.item()) > limit:
            raise ValueError(f"the query has {len(query.item())} characters; the limit is {limit}")
        first = self._settings["default_prompt"] + query.item()
        first_spans = self._spans(first)
        if len(first_spans) <= self._max_length:
            return self._encode([(first, self._shorten(t, self._max_length)) for t in documents])
        # The library pairs up all that it cuts off two long texts, which can take gigabytes. Where
        # it cuts depends on which text is longer, so our own cut keeps that.
        first = self._cut(first, first_spans, self._max_length + 64)
        pairs = []
        for document in documents:
            spans = self._spans(text := self._shorten(document, len(first_spans)))
            margin = 64 + 64 * int(np.sign(len(spans) - len(first_spans)))
            pairs.append((first, self._cut(text, spans, self._max_length + margin)))
        return self._encode(pairs)

    def _cut(self, text: str, spans: Sequence[tuple[int, int]], tokens: int) -> str:
        if len(spans) <= tokens:
            return text
        if self._truncation["direction"] == "right":
            return text[: spans[tokens - 1][1]]
        return text[spans[-tokens][0] :]
