"""The steps that tokenize a list of texts: for a model, and for the route /tokenize."""

import itertools
from typing import Any

from numpy.typing import NDArray

from aotiserve._hub.steps.requests import Arrays, Asked, as_texts
from aotiserve._hub.steps.text import TextStep, check_characters

# Each token takes about 70 bytes of the reply.
MOST_LISTED = 500_000
SEND_TEXT = "Send text instead; with LangChain, set check_embedding_ctx_length=False"


class Tokenize(TextStep):
    """Turns each text into a row of tokens, and cuts it at the model's length.

    In steps.json, `unpooled_tokens` says for each prompt how many the model leaves out as it pools.
    """

    def __call__(
        self,
        text: NDArray[Any],
        prompt_name: Any = "",
        input_type: Any = "",
        text_format: Any = "",
        truncate: Any = "",
    ) -> Arrays:
        prompt = self.prompt(str(prompt_name), str(input_type))
        if str(text_format) == "token_ids":
            if str(prompt_name) or prompt != self.prompt("", "") or "chat" in self._settings:
                raise ValueError(f"a prompt cannot be put before token ids. {SEND_TEXT}")
            prompt = ""
            arrays = self.padded([self._read_ids(ids, row) for row, ids in enumerate(text)])
        elif str(text_format) == "":
            arrays = self.singles(list(text), str(truncate), prompt)
        else:
            raise ValueError(f'text_format is "{str(text_format)[:50]}", not "token_ids" or empty')
        if "pooling_mask" in self._settings["tensors"]:
            arrays["pooling_mask"] = arrays["attention_mask"].copy()
            arrays["pooling_mask"][:, : self._settings["unpooled_tokens"].get(prompt, 0)] = 0
        return arrays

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
        ids, (start, end) = [int(word) for word in words], self.frame()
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


class ListTokens(TextStep):
    """Lists the tokens of whole texts, with their places."""

    def __call__(self, request: Any) -> Arrays:
        asked = Asked(request)
        prompt = self.prompt(name, "") if (name := asked.text("prompt_name")) else ""
        texts = [prompt + text for text in as_texts(asked.inputs, "inputs")]
        frames = asked.flag("add_special_tokens", True)
        asked.finish()
        check_characters(texts)
        found = self._tokenizer.encode_batch(texts, add_special_tokens=frames)
        if (count := sum(map(len, found))) > MOST_LISTED:
            raise ValueError(f"the texts have {count:,} tokens, and the limit is {MOST_LISTED:,}")
        return {"reply": list(map(self._describe, texts, found))}

    def _describe(self, text: str, found: Any) -> list[Any]:
        """As in Text Embeddings Inference, a place counts bytes of UTF-8."""
        places = [0, *itertools.accumulate(len(character.encode()) for character in text)]
        rows = zip(found.ids, found.tokens, found.special_tokens_mask, found.offsets, strict=True)
        return [
            {
                "id": number,
                "text": token if is_special else text[start:stop],
                "special": bool(is_special),
                "start": None if is_special else places[start],
                "stop": None if is_special else places[stop],
            }
            for number, token, is_special, (start, stop) in rows
        ]
