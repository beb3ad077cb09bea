"""The entities in a text, such as people and places, with their offsets."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import transformers
from numpy.typing import NDArray

from aotiserve._hub import classifiers
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Recipe, json_pipeline, reply_step
from aotiserve._hub.steps.label import read_labels
from aotiserve._hub.steps.requests import Arrays, Asked, as_texts
from aotiserve._hub.steps.text import TextStep, check_characters
from aotiserve._hub.steps.windows import own_parts, window_starts
from aotiserve._hub.text import Text, load_with_tokenizer


class ReadWindows(TextStep):
    """Turns each text into windows of tokens that overlap by `stride`."""

    def __call__(self, request: Any) -> Arrays:
        asked = Asked(request)
        before, after = self.frame()
        size = self._max_length - len(before) - len(after)
        overlap = asked.count("stride", min(size // 4, 128), size - 1, least=0)
        ignored = asked.take("ignore_labels", ["O"])
        notes: dict[str, Any] = {
            "strategy": asked.choice(
                "aggregation_strategy", "simple", "none", "first", "average", "max"
            ),
            "ignored": ignored and as_texts(ignored, "ignore_labels"),
            "is_lone": isinstance(asked.inputs, str),
            "first": len(before),
            "size": size,
            "texts": [],
        }
        asked.finish()
        check_characters(texts := as_texts(asked.inputs, "inputs"))
        rows: list[list[int]] = []
        for text in texts:
            found = self._tokenizer.encode(text, add_special_tokens=False)
            ids = found.ids
            starts = list(window_starts(len(ids), size, overlap, len(rows)))
            rows += [before + ids[start : start + size] + after for start in starts]
            notes["texts"].append(
                {"text": text, "ids": ids, "offsets": found.offsets, "starts": starts}
            )
        return self.padded(rows) | {"notes": notes}


class Span(NamedTuple):
    label: str
    score: float
    first: int  # Both count tokens.
    end: int


class FindEntities(TextStep):
    """Joins the tokens' classes into entities, as the pipeline of transformers does."""

    def __init__(self) -> None:
        super().__init__()
        self._labels = read_labels()

    def __call__(self, notes: Any, scores: NDArray[np.float32]) -> Arrays:
        windows, replies = iter(scores[:, notes["first"] :]), []
        for text in notes["texts"]:
            parts = own_parts(text["starts"], notes["size"], len(text["ids"]))
            own = np.concatenate([next(windows)[part] for part in parts])
            spans = self._spans(text, own, notes["strategy"])
            if notes["strategy"] != "none":
                spans = list(_joined(spans))
            kept = (span for span in spans if span.label not in (notes["ignored"] or ()))
            replies.append([self._describe(text, span, notes) for span in kept])
        return {"reply": replies[0] if notes["is_lone"] else replies}

    def _spans(self, text: Any, scores: NDArray[Any], strategy: str) -> list[Span]:
        """One for each token, or for each word."""
        edges = list(range(len(scores) + 1))
        if strategy not in ("none", "simple"):
            edges = [i for i in edges if i in (0, len(scores)) or not self._goes_on(text, i)]
            words = [scores[first:end] for first, end in itertools.pairwise(edges)]
            if strategy == "average":
                chosen = [word.mean(axis=0) for word in words]
            else:
                chosen = [
                    word[0 if strategy == "first" else word.max(axis=1).argmax()] for word in words
                ]
            scores = np.reshape(chosen, (-1, scores.shape[1]))
        best = zip(scores.argmax(axis=1).tolist(), scores.max(axis=1).tolist(), strict=True)
        return [
            Span(self._labels[label], score, first, end)
            for (label, score), (first, end) in zip(best, itertools.pairwise(edges), strict=True)
        ]

    def _goes_on(self, text: Any, i: int) -> bool:
        """Whether that token is part of the same word as the one before it."""
        start, end = text["offsets"][i]
        if text["ids"][i] == self._settings["unknown_id"]:
            return False
        if getattr(self._tokenizer.model, "continuing_subword_prefix", None):
            return bool(len(self._token(text, i)) != end - start)
        return bool(start > 0 and " " not in text["text"][start - 1 : start + 1])

    def _token(self, text: Any, i: int) -> str:
        if text["ids"][i] == self._settings["unknown_id"]:
            return str(text["text"][slice(*text["offsets"][i])])
        return str(self._tokenizer.id_to_token(text["ids"][i]))

    def _describe(self, text: Any, span: Span, notes: Any) -> dict[str, Any]:
        tokens = [self._token(text, i) for i in range(span.first, span.end)]
        start, end = text["offsets"][span.first][0], text["offsets"][span.end - 1][1]
        entity = {"score": span.score, "start": start, "end": end}
        if notes["strategy"] == "none":
            return {
                "entity": span.label,
                "word": tokens[0],
                "index": notes["first"] + span.first,
            } | entity
        decoder = self._tokenizer.decoder
        word = decoder.decode(tokens) if decoder else " ".join(tokens)
        return {"entity_group": span.label, "word": word} | entity


def _joined(spans: list[Span]) -> Iterator[Span]:
    """A label B-X begins an entity, and I-X or X goes on with one."""

    def tag(span: Span) -> str:
        return span.label[2:] if span.label.startswith(("B-", "I-")) else span.label

    edges = [
        i
        for i, span in enumerate(spans)
        if i == 0 or span.label.startswith("B-") or tag(span) != tag(spans[i - 1])
    ]
    for first, end in itertools.pairwise([*edges, len(spans)]):
        score = sum(span.score for span in spans[first:end]) / (end - first)
        yield Span(
            spans[first].label.split("-", 1)[-1], score, spans[first].first, spans[end - 1].end
        )


def recognises(files: Files) -> bool:
    return files.kind.endswith("ForTokenClassification")


def recipe(files: Files, options: Options) -> Recipe:
    model, tokenizer = load_with_tokenizer(
        transformers.AutoModelForTokenClassification, files, options
    )
    text = Text.of(
        model,
        tokenizer,
        lambda model, tokens: {"scores": model(**tokens).logits.float().softmax(dim=-1)},
        unknown_id=tokenizer.unk_token_id,
    )
    library = transformers.TokenClassificationPipeline(
        model=model, tokenizer=tokenizer, device=options.device, aggregation_strategy="simple"
    )

    def original(request: Any) -> Any:
        found = library(request["inputs"], **request.get("parameters", {}))
        return [[{k: x[k] for k in x if k != "word"} for x in entities] for entities in found]

    labels = classifiers.labels_of(model.config)
    example = "Ada Löfgren sails to New York."
    requests = [
        {"inputs": [example, "🙂 No.", "UNESCO, Göteborg"], "parameters": {"ignore_labels": []}},
        {"inputs": [example], "parameters": {"aggregation_strategy": "first"}},
    ]
    reply = reply_step(FindEntities, scores=["rows", "length", len(labels)])
    return text.recipe(
        [json_pipeline([text.read_step(ReadWindows), text.network, reply], requests, original)],
        classifiers.label_file(labels),
        example={"inputs": example},
    )
