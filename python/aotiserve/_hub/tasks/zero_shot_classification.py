"""Labels that the request names, by whether "This example is LABEL." follows from the text.

Such a model classifies pairs, so without `candidate_labels` it serves as any other classifier.
"""

from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray

from aotiserve._hub import ExportError
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Recipe
from aotiserve._hub.steps.label import Rank
from aotiserve._hub.steps.requests import (
    MOST_ROWS,
    Arrays,
    Asked,
    as_texts,
    ranked,
    read_settings,
    sigmoid,
    softmax,
)
from aotiserve._hub.steps.text import check_characters
from aotiserve._hub.tasks.text_classification import ReadTexts, classifier_recipe
from aotiserve._hub.text import load_with_tokenizer


class ReadHypotheses(ReadTexts):
    """Pairs each text with a sentence for each of the request's labels."""

    def __call__(self, request: Any, route: Any = "") -> Arrays:
        if not (asked := Asked(request)).has("candidate_labels"):
            return super().__call__(request, route)
        labels, sentences = asked.hypotheses("This example is {}.")
        texts = as_texts(asked.inputs, "inputs")
        if len(texts) * len(labels) > MOST_ROWS:
            raise ValueError(f"the texts times the labels may be {MOST_ROWS} at most")
        check_characters(sentences * len(texts))
        is_apart = asked.flag("multi_label") or len(labels) == 1
        notes = {"labels": labels, "is_apart": is_apart, "is_lone": isinstance(asked.inputs, str)}
        truncate = asked.truncation()
        asked.finish()
        pairs = [(text, sentence) for text in texts for sentence in sentences]
        return self.pairs(pairs, truncate, spares_second=True) | {"notes": notes}


class RankHypotheses(Rank):
    """Lists the request's labels, with the best first."""

    def __init__(self) -> None:
        super().__init__()
        self._yes: int = read_settings()["entailment"]

    def __call__(self, notes: Any, logits: NDArray[np.float32]) -> Arrays:
        if "labels" not in notes:
            return super().__call__(notes, logits)
        by_text = logits.reshape(-1, len(notes["labels"]), logits.shape[1])
        yes, no = by_text[..., self._yes], by_text[..., -1 if self._yes == 0 else 0]
        scores = sigmoid(yes - no) if notes["is_apart"] else softmax(yes)
        rows = [ranked(notes["labels"], row) for row in scores]
        return {"reply": rows[0] if notes["is_lone"] else rows}


def recognises(files: Files) -> bool:
    return files.entailment is not None


def recipe(files: Files, options: Options) -> Recipe:
    if files.entailment is None:
        raise ExportError('none of the classes in its config.json is called "entailment"')
    model, tokenizer = load_with_tokenizer(
        transformers.AutoModelForSequenceClassification, files, options
    )
    model.config.label2id = {label: i for i, label in model.config.id2label.items()}
    library = transformers.ZeroShotClassificationPipeline(
        model=model, tokenizer=tokenizer, device=options.device
    )

    def original(request: Any) -> Any:
        found = library(request["inputs"], **request["parameters"])
        return [{"score": score} for score in found["scores"]]

    labels = {"candidate_labels": ["travel", "pets", "tax"]}
    requests = [
        {"inputs": "The ferry leaves at dawn.", "parameters": labels},
        {"inputs": "Cats purr. " * 200, "parameters": labels | {"multi_label": True}},
    ]
    steps = ReadHypotheses, RankHypotheses
    return classifier_recipe(
        model, tokenizer, options, *steps, requests, original, entailment=files.entailment
    )
