"""What every step needs that turns text into tokens."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer

from aotiserve._hub.steps.requests import Arrays, read_settings

# Far more than ordinary text has.
CHARACTERS_PER_TOKEN = 32
# Other requests wait while this many are split, for about a second.
MOST_CHARACTERS = 2_000_000
# A request with more is split on all cores. For less, threads would only disturb the model's.
CHARACTERS_WORTH_THREADS = 10_000
THREADS_VARIABLE = "TOKENIZERS_PARALLELISM"
# The rows of a request are as wide as its longest until they reach the model.
MOST_PADDED_TOKENS = 2048 * 8192
# For a word in an `input_type`, the names that models give to its prompt.
PROMPT_NAMES = {
    "query": ["query"],
    "document": ["document", "passage", "corpus"],
    "passage": ["passage", "document", "corpus"],
}


class TextStep:
    """tokenizer.json says how to split a text, and where to cut it. steps.json has the rest:

    tensors          the inputs of the model
    pad_id           the token that fills up short rows
    prompts          the text that each `prompt_name` puts before every text
    default_prompt   the text to put there when a request names no prompt
    chat             for a model that reads chat messages, how each prompt frames the texts
    """

    def __init__(self) -> None:
        self._chooses_threads = THREADS_VARIABLE not in os.environ
        os.environ.setdefault(THREADS_VARIABLE, "false")
        self._settings = read_settings()
        self._tokenizer = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
        self._truncation: dict[str, Any] = dict(self._tokenizer.truncation or {})
        self._max_length: int = self._truncation["max_length"]
        self._tokenizer.no_truncation()  # It would keep all that it cuts off, in every pairing.

    def singles(
        self, texts: Sequence[str], truncate: str, prompt: str = "", most: int = 0
    ) -> Arrays:
        """A row for each text, of the model's length at most, or of `most` tokens."""
        if "chat" in self._settings:
            return self._chats([[text] for text in texts], truncate, prompt)
        side = self._side(truncate)
        room = (most or self._max_length) - self._tokenizer.num_special_tokens_to_add(False)
        whole = self._split([prompt + text for text in texts], room, side)
        cut = [len(encoding) > room for encoding in whole]
        rows = [self._tokenizer.post_process(_clip(each, room, side)) for each in whole]
        return self._finish(rows, cut, truncate)

    def pairs(
        self,
        texts: Sequence[Sequence[str]],
        truncate: str,
        prompt: str = "",
        spares_second: bool = False,
    ) -> Arrays:
        """A row for each pair of texts. A text with no partner gets one too."""
        if "chat" in self._settings:
            return self._chats(texts, truncate, prompt)
        side, rows, cut = self._side(truncate), [], []
        firsts: dict[str, tuple[int, Encoding]] = {}  # Often they are all the same.
        for row, (text, *partner) in enumerate(texts):
            room = self._max_length - self._tokenizer.num_special_tokens_to_add(bool(partner))
            if text not in firsts:
                (whole,) = self._split([prompt + text], self._max_length, side, row)
                firsts[text] = len(whole), _clip(whole, self._max_length, side)
            length, first = firsts[text]
            seconds = self._split(partner, max(length, room), side, row)
            other = sum(map(len, seconds))
            cut.append(length + other > room)
            # As in the library, the longer text gives way first, and keeps an odd token.
            half = 0 if spares_second else (room + (length > other)) // 2
            if spares_second and room - other < min(length, room // 4):
                raise ValueError("a label and its template leave the model no room for the text")
            share = min(length, max(room - other, half))
            parts: list[Any] = [_clip(Encoding.merge([first]), share, side)]
            parts += [_clip(second, room - share, side) for second in seconds]
            rows.append(self._tokenizer.post_process(*parts))
        return self._finish(rows, cut, truncate)

    def padded(self, rows: Sequence[Sequence[int]], types: Sequence[Sequence[int]] = ()) -> Arrays:
        """Pads on the right, which lets the server cut short rows back to their own length."""
        counts = [len(row) for row in rows]
        if 0 in counts:
            raise ValueError(f"text {counts.index(0)} has no tokens, and the model needs one")
        if len(rows) * (width := max(counts, default=1)) > MOST_PADDED_TOKENS:
            raise ValueError(
                f"the number of texts times the tokens of the longest is over "
                f"{MOST_PADDED_TOKENS:,}; send that text in a request of its own"
            )
        # Plain slices, since each further function of numpy adds to the time of a short text.
        ids, mask = np.zeros((2, len(rows), width), np.int64)
        ids[:] = self._settings["pad_id"]
        for i, row in enumerate(rows):
            ids[i, : len(row)], mask[i, : len(row)] = row, 1
        arrays: Arrays = {"input_ids": ids, "attention_mask": mask}
        arrays["token_count"] = np.array(counts, np.int64)
        arrays["truncated"] = np.zeros(len(rows), dtype=bool)
        if "token_type_ids" in self._settings["tensors"]:
            arrays["token_type_ids"] = np.zeros_like(mask)
            for padded, row in zip(arrays["token_type_ids"], types, strict=False):
                padded[: len(row)] = row
        return arrays

    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer puts before and after every text."""
        encoding = self._tokenizer.encode("a")
        inside = [i for i, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        return encoding.ids[: inside[0]], encoding.ids[inside[-1] + 1 :]

    def prompt(self, name: str, input_type: str) -> str:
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

    def _chats(self, texts: Sequence[Sequence[str]], truncate: str, prompt: str) -> Arrays:
        """The end of the frame survives a cut, since the model answers at its last token."""
        if self._side(truncate) == "left" and truncate == "left":
            raise ValueError("this model's texts can be cut only at their end")
        if prompt not in self._settings["chat"]:
            raise ValueError(f"steps.json has no `chat` for the prompt {json.dumps(prompt)}")
        chat, most = self._settings["chat"][prompt], self._max_length
        rows, cut = [], []
        for row, given in enumerate(texts):
            parts = [
                self._shorten(x.strip() if chat["strips"] else x, row, most, "right") for x in given
            ]
            whole = "".join(parts[x] if isinstance(x, int) else x for x in chat["frame"])
            (encoding,) = self._tokenizer.encode_batch_fast([whole], add_special_tokens=False)
            cut.append(len(encoding) > most)
            ids = encoding.ids
            rows.append(ids[: most - len(chat["end"])] + chat["end"] if cut[-1] else ids)
        return self.padded(rows) | {"truncated": self._allow(cut, truncate)}

    def _side(self, truncate: str) -> str:
        """The end of a text that is cut off."""
        if truncate not in ("", "left", "right", "none"):
            raise ValueError(f'truncate is "{truncate[:50]}", not left, right, none or empty')
        return truncate if truncate in ("left", "right") else str(self._truncation["direction"])

    def _split(self, texts: Sequence[str], tokens: int, side: str, row: int = 0) -> list[Encoding]:
        """Without special tokens. A text may lose some at its `side`, but keeps over `tokens`."""
        parts = [self._shorten(text, i, tokens, side) for i, text in enumerate(texts, row)]
        is_large = self._chooses_threads and sum(map(len, parts)) > CHARACTERS_WORTH_THREADS
        with all_cores() if is_large else contextlib.nullcontext():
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

    def _finish(self, rows: Sequence[Encoding], cut: Sequence[bool], truncate: str) -> Arrays:
        truncated = self._allow(cut, truncate)
        types = [x.type_ids for x in rows] if "token_type_ids" in self._settings["tensors"] else []
        return self.padded([x.ids for x in rows], types) | {"truncated": truncated}

    def _allow(self, cut: Sequence[bool], truncate: str) -> Any:
        if truncate == "none" and any(cut):
            raise ValueError(
                f"text {cut.index(True)} is longer than the model's {self._max_length} tokens, "
                "and the request does not let it be cut"
            )
        return np.array(cut, dtype=bool)


def check_characters(texts: Sequence[str]) -> None:
    """For texts that are split whole."""
    if (count := sum(map(len, texts))) > MOST_CHARACTERS:
        raise ValueError(f"the request has {count:,} characters; the limit is {MOST_CHARACTERS:,}")


@contextlib.contextmanager
def all_cores() -> Iterator[None]:
    os.environ[THREADS_VARIABLE] = "true"
    try:
        yield
    finally:
        os.environ[THREADS_VARIABLE] = "false"


def _clip(encoding: Encoding, tokens: int, side: str) -> Encoding:
    """An encoding remembers what it last lost, so the second cut leaves just one token of that."""
    if len(encoding) > tokens:
        encoding.truncate(tokens + 1, direction=side)
        encoding.truncate(tokens, direction=side)
    return encoding


def _words(name: str) -> list[str]:
    return re.findall("[a-z0-9]+", name.lower())
