"""A vector for each token of a query or a document, as ColBERT gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sentence_transformers import MultiVectorEncoder

from aotiserve._hub import samples
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Parts, Recipe, json_pipeline, reply_step
from aotiserve._hub.steps.requests import Arrays, Asked, as_texts
from aotiserve._hub.steps.text import TextStep
from aotiserve._hub.text import Text, load_modules
from aotiserve._hub.trial import Tensors

# In a request. As JSON, the vectors of this many tokens take seconds to write.
MOST_TOKENS = 100_000


class ReadQueriesOrDocuments(TextStep):
    """Tokenizes documents, or queries if `prompt_name` or `input_type` says so.

    For each kind, steps.json has its `prompt`, its `most` tokens, the `skipped` ones that get no
    vector, and an `expansion` that fills it up to a length.
    """

    def __call__(self, request: Any) -> Arrays:
        asked = Asked(request)
        named = asked.choice("prompt_name", "document", "query") + asked.text("input_type").lower()
        kind = self._settings["query" if "query" in named else "document"]
        truncate = asked.truncation()
        asked.flag("normalize")  # Clients send it to every route. Here the model decides.
        asked.finish()
        arrays = self.singles(
            as_texts(asked.inputs, "inputs"), truncate, kind["prompt"], kind["most"]
        )
        if expansion := kind["expansion"]:
            arrays = self._expanded(arrays, **expansion)
        if (count := arrays["token_count"].sum()) > MOST_TOKENS:
            raise ValueError(f"the request has {count:,} tokens, and the limit is {MOST_TOKENS:,}")
        rows = zip(arrays["input_ids"], arrays["token_count"], strict=True)
        kept = [np.flatnonzero(~np.isin(ids[:length], kind["skipped"])) for ids, length in rows]
        return arrays | {"notes": kept}

    def _expanded(self, arrays: Arrays, length: int, token: int, attend: bool) -> Arrays:
        rows = zip(arrays["input_ids"].tolist(), arrays["token_count"], strict=True)
        longer = self.padded([ids[:count] + [token] * (length - count) for ids, count in rows])
        if not attend:
            positions = np.arange(longer["input_ids"].shape[1])
            longer["attention_mask"] *= positions < arrays["token_count"][:, None]
        return longer | {"truncated": arrays["truncated"]}


class ListVectors:
    """Lists the vectors of the tokens that count."""

    def __call__(self, notes: Any, vectors: NDArray[np.float32]) -> Arrays:
        # Further digits say nothing of a float32, and would double the reply.
        rows = zip(vectors, notes, strict=True)
        return {"reply": [row[kept].astype(np.float64).round(8) for row, kept in rows]}


def recognises(files: Files) -> bool:
    return files.kind in ("MultiVectorEncoder", "ColBERT") or files.architecture == "HF_ColBERT"


def _is_mask(module: Any) -> bool:
    return type(module).__name__ == "MultiVectorMask"


def _answer(model: Any, tokens: Tensors) -> Tensors:
    features: Any = tokens
    for module in model:
        features = features if _is_mask(module) else module(features)
    return {"vectors": features["token_embeddings"][..., : model.truncate_dim]}


def _settings_of(model: Any, kind: str) -> dict[str, Any]:
    first, tokenizer = model[0], model.tokenizer
    words = [x for m in model if _is_mask(m) and kind in m.skiplist_tasks for x in m.skiplist_words]
    most, expansion = getattr(first, f"{kind}_length"), None
    if kind == "query" and (given := first.query_expansion):
        token = given["token"] or tokenizer.mask_token or tokenizer.eos_token
        expansion = {"length": given["length"], "attend": given["attend"]}
        expansion["token"] = tokenizer.convert_tokens_to_ids(token)
        most = (
            given["length"] if given["strategy"] == "fixed" else most and max(most, given["length"])
        )
    vocabulary = tokenizer.get_vocab()
    return {
        "prompt": model.prompts.get(kind) or "",
        "most": min(most or tokenizer.model_max_length, tokenizer.model_max_length),
        "skipped": [vocabulary[word] for word in words if word in vocabulary],
        "expansion": expansion,
    }


def recipe(files: Files, options: Options) -> Recipe:
    model = load_modules(MultiVectorEncoder, files, options)
    if not recognises(files):  # Its projection is random, so it gives the encoder's own vectors.
        del model[1:]
    kinds: dict[str, Any] = {kind: _settings_of(model, kind) for kind in ("query", "document")}
    text = Text.of(model, model.tokenizer, _answer, **kinds)

    def original(request: Any) -> Any:
        encode = model.encode_query if "prompt_name" in request else model.encode_document
        return list(encode(request["inputs"], batch_size=1, convert_to_numpy=True))

    requests: list[Any] = [{"inputs": list(texts)} for texts in samples.texts(model.max_seq_length)]
    requests += [request | {"prompt_name": "query"} for request in requests[:3]]
    reply = reply_step(ListVectors, vectors=["rows", "length", "width"])
    steps: Parts = [text.read_step(ReadQueriesOrDocuments), text.network, reply]
    return text.recipe(
        [json_pipeline(steps, requests, original, ["/", "/embed_all"])],
        example={"inputs": "Ferry", "prompt_name": "query"},
    )
