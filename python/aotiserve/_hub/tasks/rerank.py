"""A score for each document, by how well it answers a query."""

from typing import Any

import torch
from numpy.typing import NDArray
from sentence_transformers import CrossEncoder

from aotiserve._hub import ExportError, classifiers, decoders, samples
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import OPTION, Pipeline, Recipe, Step, Tensor, Values
from aotiserve._hub.steps.requests import MOST_ROWS, Arrays
from aotiserve._hub.steps.text import CHARACTERS_PER_TOKEN, MOST_CHARACTERS, TextStep
from aotiserve._hub.text import Text, load_modules, prompt_settings
from aotiserve._hub.trial import Tensors


class TokenizePairs(TextStep):
    """Gives a row of tokens for each document, with the query before it."""

    def __call__(self, query: NDArray[Any], documents: NDArray[Any], truncate: Any = "") -> Arrays:
        # Every row repeats the query, so a small request could make a great deal of work.
        limit, text = CHARACTERS_PER_TOKEN * self._max_length, query.item()
        if len(text) > limit:
            raise ValueError(f"the query has {len(text)} characters; the limit is {limit}")
        if "chat" in self._settings and len(text) * len(documents) > 5 * MOST_CHARACTERS:
            most = f"{5 * MOST_CHARACTERS:,}"
            raise ValueError(f"the query's characters times the documents may be {most} at most")
        return self.pairs([(text, x) for x in documents], str(truncate), self.prompt("", ""))


def recognises(files: Files) -> bool:
    return files.kind == "CrossEncoder" or files.classes == 1


def _raw_scores(model: Any, tokens: Tensors) -> Any:
    inner, last = model[0].auto_model, model[-1]
    if not hasattr(last, "true_token_id"):
        return model(decoders.mark_padding(inner, tokens))["scores"]
    # A language model answers yes or no. The library would pad on the left, and score every word.
    states = inner.base_model(**tokens, use_cache=False).last_hidden_state
    state = decoders.at_last_token(states, tokens["attention_mask"]).float()
    words = inner.get_output_embeddings().weight
    no = 0 if last.false_token_id is None else words[last.false_token_id].float()
    return (state * (words[last.true_token_id].float() - no)).sum(dim=1)


def _has_logit(model: Any) -> bool:
    return isinstance(model.activation_fn, torch.nn.Identity | torch.nn.Sigmoid)


def _answer(model: Any, tokens: Tensors) -> Tensors:
    raw = _raw_scores(model, tokens).float().reshape(-1)
    return {"score": model.activation_fn(raw)} | (
        {"logit": raw.clone()} if _has_logit(model) else {}
    )


def recipe(files: Files, options: Options) -> Recipe:
    model = load_modules(CrossEncoder, files, options)
    inner = model[0].auto_model
    is_trained = files.has_modules or files.classes or files.kind.endswith("ForCausalLM")
    if not is_trained or model.num_labels != 1:
        raise ExportError("it is no reranker, whose classifier gives one score to a pair of texts")
    settings = prompt_settings(model, files, texts=2) | decoders.pad_settings(inner)
    text = Text.of(model, model.tokenizer, _answer, takes_pairs=True, **settings)
    text.limit_ids(inner.get_input_embeddings().num_embeddings)

    def original(request: Values) -> Values:
        pairs = [(request["query"], document) for document in request["documents"]]
        return {"score": model.predict(pairs, batch_size=1)}

    query = {"query": "When does the ferry leave?"}
    requests = [query | {"documents": x} for x in samples.texts(model.tokenizer.model_max_length)]
    inputs = {
        "query": Tensor("string", []),
        "documents": Tensor("string", ["n"]),
        "truncate": OPTION,
    }
    tokenize = Step("tokenize", TokenizePairs, inputs, text.outputs("n"), {"n": [1, MOST_ROWS]})
    outputs = ["score", *["logit"] * _has_logit(model), "token_count"]
    return text.recipe(
        [Pipeline([tokenize, text.network], outputs, requests, original)],
        model_type=classifiers.model_type("reranker", ["LABEL_0"]),
    )
