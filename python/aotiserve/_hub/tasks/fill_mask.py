"""The likeliest tokens for each gap in a text."""

from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray

from aotiserve._hub import ExportError, decoders
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Parts, Recipe, json_pipeline, reply_step
from aotiserve._hub.steps.requests import Arrays, Asked, as_texts
from aotiserve._hub.steps.text import TextStep, check_characters
from aotiserve._hub.text import Text, load_with_tokenizer
from aotiserve._hub.trial import Tensors

# In a request. Each gap has a score for every token, and each guess spells out its whole text.
MOST_GAPS = 256
MOST_GUESSES = 50_000


class ReadGaps(TextStep):
    """Gives a row of tokens for each gap, whose place `pooling_mask` marks."""

    def __call__(self, request: Any) -> Arrays:
        asked, mask_id = Asked(request), self._settings["mask_id"]
        check_characters(texts := as_texts(asked.inputs, "inputs", MOST_GAPS))
        rows = [self._tokenizer.encode(text).ids for text in texts]
        gaps = [[i for i, token in enumerate(row) if token == mask_id] for row in rows]
        for position, row in enumerate(rows):
            if not gaps[position]:
                raise ValueError(f"text {position} has no {self._tokenizer.id_to_token(mask_id)}")
            if len(row) > self._max_length:
                raise ValueError(
                    f"text {position} is longer than the model's {self._max_length} tokens"
                )
        if (count := sum(map(len, gaps))) > MOST_GAPS:
            raise ValueError(f"the request has {count} gaps, and the limit is {MOST_GAPS}")
        notes = {
            "top_k": asked.count("top_k", 5, MOST_GUESSES // count),
            "targets": self._ids_of(asked.take("targets")),
            "rows": rows,
            "gaps": gaps,
            "is_lone": isinstance(asked.inputs, str),
        }
        asked.finish()
        arrays = self.padded([row for row, places in zip(rows, gaps, strict=True) for _ in places])
        chosen = np.arange(arrays["input_ids"].shape[1]) == np.concatenate(gaps)[:, None]
        return arrays | {"pooling_mask": chosen.astype(np.int64), "notes": notes}

    def _ids_of(self, targets: Any) -> list[int] | None:
        """As in the library, a target of several tokens stands for its first."""
        if targets is None:
            return None
        check_characters(words := as_texts(targets, "targets"))
        ids = set()
        for position, word in enumerate(words):
            known = self._tokenizer.token_to_id(word)
            found = (
                self._tokenizer.encode(word, add_special_tokens=False).ids
                if known is None
                else [known]
            )
            if not found:
                raise ValueError(f"target {position} has no tokens")
            ids.add(found[0])
        return sorted(ids)


class ListGuesses(TextStep):
    """Lists the best tokens for each gap. A text with several gaps gets a list for each."""

    def __call__(self, notes: Any, scores: NDArray[np.float32]) -> Arrays:
        choices = np.array(notes["targets"] or range(scores.shape[1]))
        by_gap, replies = iter(scores), []
        for row, places in zip(notes["rows"], notes["gaps"], strict=True):
            lists = []
            for place in places:
                own = next(by_gap)
                best = choices[np.argsort(-own[choices], kind="stable")[: notes["top_k"]]].tolist()
                lists.append(
                    [self._guess(row, place, x, len(places) == 1) | {"score": own[x]} for x in best]
                )
            replies.append(lists[0] if len(lists) == 1 else lists)
        return {"reply": replies[0] if notes["is_lone"] else replies}

    def _guess(self, row: list[int], place: int, token: int, is_whole: bool) -> dict[str, Any]:
        filled = [*row[:place], token, *row[place + 1 :]]
        return {
            "sequence": self._tokenizer.decode(filled, skip_special_tokens=is_whole),
            "token": token,
            "token_str": self._tokenizer.decode([token], skip_special_tokens=False),
        }


def recognises(files: Files) -> bool:
    return files.kind.endswith("ForMaskedLM")


def _answer(model: Any, tokens: Tensors) -> Tensors:
    gap = tokens.pop("pooling_mask")
    return {"scores": decoders.at_last_token(model(**tokens).logits, gap).float().softmax(dim=-1)}


def recipe(files: Files, options: Options) -> Recipe:
    model, tokenizer = load_with_tokenizer(transformers.AutoModelForMaskedLM, files, options)
    if not (gap := tokenizer.mask_token):
        raise ExportError("its tokenizer has no token for a gap")
    text = Text.of(
        model, tokenizer, _answer, takes_pooling_mask=True, mask_id=tokenizer.mask_token_id
    )
    library = transformers.FillMaskPipeline(model=model, tokenizer=tokenizer, device=options.device)

    def without_text(found: Any) -> Any:
        if isinstance(found, list):
            return [without_text(each) for each in found]
        return {"score": found["score"], "token": found["token"]}

    example = {"inputs": f"The ferry leaves at {gap}."}
    requests = [{"inputs": f"Größe {gap} isn't {gap}!"}, example]
    steps: Parts = [
        text.read_step(ReadGaps),
        text.network,
        reply_step(ListGuesses, scores=["rows", "tokens"]),
    ]
    return text.recipe(
        [json_pipeline(steps, requests, lambda x: without_text(library(x["inputs"])))],
        example=example,
    )
