"""The classes of a text, or of a pair of texts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import transformers

from aotiserve._hub import classifiers, decoders, samples
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Parts, Pipeline, Recipe, Values, json_pipeline, reply_step
from aotiserve._hub.steps.label import Rank, ranking_notes
from aotiserve._hub.steps.requests import MOST_ROWS, Arrays, Asked
from aotiserve._hub.steps.text import TextStep
from aotiserve._hub.text import Text, load_with_tokenizer
from aotiserve._hub.trial import Tensors


class ReadTexts(TextStep):
    """Reads texts and pairs of texts to classify."""

    def __call__(self, request: Any, route: Any = "") -> Arrays:
        asked = Asked(request)
        items = asked.inputs if isinstance(asked.inputs, list) else [asked.inputs]
        # At /predict a list of two texts is a pair, and only a list of lists gets one back.
        is_lone = str(route) == "/predict" and not any(isinstance(x, list) for x in items)
        if not 0 < len(items) <= MOST_ROWS:
            raise ValueError(f"`inputs` must have from 1 to {MOST_ROWS} entries")
        rows = [
            self._texts_of(x, row) for row, x in enumerate([asked.inputs] if is_lone else items)
        ]
        notes = ranking_notes(asked, self._settings["function"], 1_000_000) | {"is_lone": is_lone}
        truncate = asked.truncation()
        asked.finish()
        return self.pairs(rows, truncate) | {"notes": notes}

    def _texts_of(self, item: Any, row: int) -> list[str]:
        if isinstance(item, dict):
            item = [item.get("text"), *([item["text_pair"]] if "text_pair" in item else [])]
        texts = item if isinstance(item, list) else [item]
        if len(texts) not in (1, 2) or not all(isinstance(text, str) for text in texts):
            raise ValueError(f"entry {row} of `inputs` must be a text, or a pair as a list of two")
        return texts


def recognises(files: Files) -> bool:
    return files.classes > 1 and files.entailment is None


def _answer(model: Any, tokens: Tensors) -> Tensors:
    if hasattr(model, "classification_head") and hasattr(model, "model"):
        # BART reads a row's last end mark, and its own code wants as many of them in every row.
        ends = (tokens["input_ids"] == model.config.eos_token_id) * tokens["attention_mask"]
        states = model.model(**tokens, use_cache=False).last_hidden_state
        logits = model.classification_head(decoders.at_last_token(states, ends))
    else:
        logits = model(**decoders.mark_padding(model, tokens)).logits
    return classifiers.with_scores(logits, classifiers.function_of(model.config))


def recipe(files: Files, options: Options) -> Recipe:
    model, tokenizer = load_with_tokenizer(
        transformers.AutoModelForSequenceClassification, files, options
    )
    return classifier_recipe(model, tokenizer, options, ReadTexts, Rank)


def classifier_recipe(
    model: Any,
    tokenizer: Any,
    options: Options,
    read: type,
    reply: type,
    more_samples: Sequence[Any] = (),
    answer_more: Callable[[Any], Any] | None = None,
    **settings: Any,
) -> Recipe:
    """`more_samples` are requests with `parameters`, which `answer_more` puts to the library."""
    library = transformers.TextClassificationPipeline(
        model=model, tokenizer=tokenizer, device=options.device
    )
    settings |= decoders.pad_settings(model) | {"function": classifiers.function_of(model.config)}
    text = Text.of(model, tokenizer, _answer, takes_pairs=True, **settings)
    text.limit_ids(model.get_input_embeddings().num_embeddings)
    labels = classifiers.labels_of(model.config)

    def original(request: Values) -> Values:
        # Only the pipeline's own postprocessing leaves the classes in their order.
        outputs = (library.forward(library.preprocess(x, truncation=True)) for x in request["text"])
        classes = (library.postprocess(output, top_k=None) for output in outputs)
        return {"scores": np.array([[each["score"] for each in row] for row in classes])}

    def original_reply(request: Any) -> Any:
        if answer_more and "parameters" in request:
            return answer_more(request)
        ranked = library(request["inputs"], top_k=None, truncation=True)
        return [[{"score": each["score"]} for each in ranked]]

    requests = [{"text": texts} for texts in samples.texts(tokenizer.model_max_length)]
    steps: Parts = [text.tokenize_step(), text.network, classifiers.label_step(labels, MOST_ROWS)]
    pair = {"inputs": {"text": "The ferry leaves at dawn.", "text_pair": "No boat goes today."}}
    for_json: Parts = [
        text.read_step(read, "route"),
        text.network,
        reply_step(reply, logits=["rows", len(labels)]),
    ]
    return text.recipe(
        [
            Pipeline(steps, classifiers.OUTPUTS, requests, original),
            json_pipeline(
                for_json, [pair, *more_samples], original_reply, ["/", "/predict"], "json"
            ),
        ],
        classifiers.label_file(labels),
        model_type=classifiers.model_type("classifier", labels),
        example=[*more_samples, {"inputs": "I loved every minute."}][0],
    )
