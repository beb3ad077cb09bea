"""Steps that turn text into tokens. They need numpy and tokenizers.

tokenizer.json says how to split a text, and where to cut it. steps.json has the rest:

    tensors           the inputs of the model
    pad_id            the token that fills up short rows
    prompts           the text that each `prompt_name` puts before every text
    default_prompt    the text to put there when a request names no prompt
    unpooled_tokens   for each prompt, how many tokens the model leaves out when it pools
"""

import functools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

Arrays = dict[str, NDArray[Any]]

# Threads here would take cores from the model. To tokenize faster, raise the step's `instances`.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

# Far more than ordinary text has.
CHARACTERS_PER_TOKEN = 32
# Other requests wait while this many are split, for about a second.
MOST_CHARACTERS = 2_000_000
# For a word in an `input_type`, the names that models give to its prompt.
PROMPT_NAMES = {
    "query": ["query"],
    "document": ["document", "passage", "corpus"],
    "passage": ["passage", "document", "corpus"],
}
SEND_TEXT = "Send text instead; with LangChain, set check_embedding_ctx_length=False"


class _TextStep:
    def __init__(self) -> None:
        folder = Path(__file__).parent
        self._settings = json.loads((folder / "steps.json").read_bytes())
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._truncation: dict[str, Any] = dict(self._tokenizer.truncation or {})
        self._max_length: int = self._truncation["max_length"]
        self._tokenizer.no_truncation()  # It would keep all that it cuts off, in every pairing.

    def _side(self, truncate: Any) -> str:
        """The end of a text that is cut off."""
        if str(truncate) not in ("", "left", "right", "none"):
            raise ValueError(f'truncate is "{str(truncate)[:50]}", not left, right, none or empty')
        return str(
            truncate if str(truncate) in ("left", "right") else self._truncation["direction"]
        )

    def _split(self, texts: Sequence[str], tokens: int, side: str) -> list[Encoding]:
        """Without special tokens. A text may lose some at its `side`, but keeps over `tokens`."""
        parts = [self._shorten(text, row, tokens, side) for row, text in enumerate(texts)]
        return list(self._tokenizer.encode_batch_fast(parts, add_special_tokens=False))

    def _shorten(self, text: str, row: int, tokens: int, side: str) -> str:
        """Drops text far past `tokens` tokens, since splitting it would keep others waiting."""
        size = CHARACTERS_PER_TOKEN * tokens
        while len(text) > min(2 * size, MOST_CHARACTERS):
            part = text[:size] if side == "right" else text[-size:]
            words = self._tokenizer.encode(part, add_special_tokens=False).word_ids
            # All tokens of the word that is cut may change. The margin covers its neighbours.
            if words and len(words) - words.count(words[-(side == "right")]) > tokens + 128:
                return part
            if size >= MOST_CHARACTERS:
                raise ValueError(f"text {row} has too few words in {size:,} characters to be cut")
            size = min(4 * size, MOST_CHARACTERS)
        return text

    def _finish(self, rows: Sequence[Encoding], cut: Sequence[bool], truncate: Any) -> Arrays:
        if str(truncate) == "none" and any(cut):
            raise ValueError(
                f"text {cut.index(True)} is longer than the model's {self._max_length} tokens, "
                "and the request does not let it be cut"
            )
        arrays = self._pad([encoding.ids for encoding in rows])
        arrays["truncated"][:] = cut
        if "token_type_ids" in arrays:
            for row, encoding in zip(arrays["token_type_ids"], rows, strict=True):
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
        arrays: Arrays = {"input_ids": ids, "attention_mask": mask, "token_count": counts}
        arrays["truncated"] = np.zeros(len(rows), dtype=bool)
        if "token_type_ids" in self._settings["tensors"]:
            arrays["token_type_ids"] = np.zeros_like(mask)
        return arrays


class Tokenize(_TextStep):
    """Gives a row for each text."""

    def __call__(
        self,
        text: NDArray[Any],
        prompt_name: Any = "",
        input_type: Any = "",
        text_format: Any = "",
        truncate: Any = "",
    ) -> Arrays:
        prompt, side = self._prompt(str(prompt_name), str(input_type)), self._side(truncate)
        if str(text_format) == "token_ids":
            if str(prompt_name) or prompt != self._prompt("", ""):
                raise ValueError(f"a prompt cannot be put before token ids. {SEND_TEXT}")
            prompt = ""
            arrays = self._pad([self._read_ids(ids, row) for row, ids in enumerate(text)])
        elif str(text_format) == "":
            room = self._max_length - self._tokenizer.num_special_tokens_to_add(False)
            whole = self._split([prompt + each for each in text], room, side)
            cut = [len(encoding) > room for encoding in whole]
            rows = [self._tokenizer.post_process(_clip(each, room, side)) for each in whole]
            arrays = self._finish(rows, cut, truncate)
        else:
            raise ValueError(f'text_format is "{str(text_format)[:50]}", not "token_ids" or empty')
        if "pooling_mask" in self._settings["tensors"]:
            arrays["pooling_mask"] = arrays["attention_mask"].copy()
            arrays["pooling_mask"][:, : self._settings["unpooled_tokens"].get(prompt, 0)] = 0
        return arrays

    def _prompt(self, name: str, input_type: str) -> str:
        """A name must be the model's own. An input type, such as search_query, need match none."""
        prompts: dict[str, str] = self._settings.get("prompts", {})
        if name in prompts:
            return prompts[name]
        if name:
            known = ", ".join(prompts) or "none"
            raise ValueError(f'the model has no prompt named "{name[:50]}"; it has {known}')
        if input_type:
            words = _words(input_type[:100])
            aliases = [{alias} for word in words for alias in PROMPT_NAMES.get(word, [])]
            named = [(set(_words(key)), prompt) for key, prompt in prompts.items() if prompt]
            # A name of the same words is best, then "query", and then one such as "search_query".
            matches = [prompt for x in [set(words), *aliases] for key, prompt in named if key == x]
            matches += [prompt for x in aliases for key, prompt in named if key > x]
            if matches:
                return matches[0]
        return str(self._settings.get("default_prompt", ""))

    def _read_ids(self, text: str, row: int) -> list[int]:
        """The ids reach the model as they are. Only their frame shows whose tokenizer made them."""
        words = text.split(maxsplit=self._max_length)
        if len(words) > self._max_length:
            raise ValueError(
                f"text {row} has more token ids than the model's {self._max_length}. {SEND_TEXT}"
            )
        for word in words:
            is_number = word.isdecimal() and len(word) < 10
            if not is_number or self._tokenizer.id_to_token(int(word)) is None:
                raise ValueError(
                    f"text {row} has the token id {word[:20]}, which is not in the model's "
                    f"vocabulary. {SEND_TEXT}"
                )
        ids, (start, end) = [int(word) for word in words], self._frame
        if not start and not end:
            raise ValueError(f"this model's token ids cannot be told from another's. {SEND_TEXT}")
        if (
            ids[: len(start)] != start
            or ids[len(start) :][len(ids) - len(start) - len(end) :] != end
        ):
            raise ValueError(
                f"the token ids of text {row} are not from the model's tokenizer, whose own start "
                f"with {start} and end with {end}. {SEND_TEXT}"
            )
        return ids

    @functools.cached_property
    def _frame(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer puts before and after every text."""
        encoding = self._tokenizer.encode("a")
        inside = [i for i, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        return encoding.ids[: inside[0]], encoding.ids[inside[-1] + 1 :]


class TokenizePairs(_TextStep):
    """Gives a row for each document, with the query before it."""

    def __call__(self, query: NDArray[Any], documents: NDArray[Any], truncate: Any = "") -> Arrays:
        # Every row repeats the query, so a small request could make a great deal of work.
        limit = CHARACTERS_PER_TOKEN * self._max_length
        if len(query.item()) > limit:
            raise ValueError(f"the query has {len(query.item())} characters; the limit is {limit}")
        side = self._side(truncate)
        room = self._max_length - self._tokenizer.num_special_tokens_to_add(True)
        prompted = self._settings["default_prompt"] + query.item()
        first = self._tokenizer.encode(prompted, add_special_tokens=False)
        length, first = len(first), _clip(first, room, side)
        rows, cut = [], []
        for second in self._split(list(documents), max(length, room), side):
            cut.append(length + len(second) > room)
            # As in the library, the longer text gives way first, and keeps an odd token.
            share = min(length, max(room - len(second), (room + (length > len(second))) // 2))
            pair = _clip(Encoding.merge([first]), share, side), _clip(second, room - share, side)
            rows.append(self._tokenizer.post_process(*pair))
        return self._finish(rows, cut, truncate)


def _clip(encoding: Encoding, tokens: int, side: str) -> Encoding:
    """An encoding remembers what it last lost, so the second cut leaves just one token of that."""
    if len(encoding) > tokens:
        encoding.truncate(tokens + 1, direction=side)
        encoding.truncate(tokens, direction=side)
    return encoding


def _words(name: str) -> list[str]:
    return re.findall("[a-z0-9]+", name.lower())
