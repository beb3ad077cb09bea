"""For each text, a weight for each of the few dims that it has, as SPLADE gives for words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sentence_transformers import SparseEncoder

from aotiserve._hub import samples
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Parts, Pipeline, Recipe, Values, reply_step
from aotiserve._hub.steps.requests import Arrays, Asked, as_texts, read_settings
from aotiserve._hub.steps.text import TextStep
from aotiserve._hub.text import Text, load_modules, prompt_settings
from aotiserve._hub.trial import Tensors

# In a request. Until the last step, each has a weight for every word.
MOST_TEXTS = 512


class ReadSparse(TextStep):
    """Turns each text into a row of tokens, and cuts it at the model's length."""

    def __call__(self, request: Any) -> Arrays:
        asked = Asked(request)
        prompt = self.prompt(asked.text("prompt_name"), asked.text("input_type"))
        truncate = asked.truncation()
        asked.flag("normalize")  # Clients send it to every route, and this one has no use for it.
        asked.finish()
        texts = as_texts(asked.inputs, "inputs", MOST_TEXTS)
        return self.singles(texts, truncate, prompt) | {"notes": None}


class ListWeights:
    """Lists the weights that are not 0. In steps.json, `most_weights` may keep only the largest."""

    def __init__(self) -> None:
        self._most = read_settings()["most_weights"]

    def __call__(self, notes: None, weights: NDArray[np.float32]) -> Arrays:
        reply = []
        for row in weights:
            kept = np.flatnonzero(row)
            kept = np.sort(kept[np.argsort(-np.abs(row[kept]))[: self._most]])
            pairs = zip(kept.tolist(), row[kept].tolist(), strict=True)
            reply.append([{"index": index, "value": value} for index, value in pairs])
        return {"reply": reply}


def recognises(files: Files) -> bool:
    return files.kind == "SparseEncoder"


def _answer(model: Any, tokens: Tensors) -> Tensors:
    features: Any = tokens
    for module in model:
        if type(module).__name__ != "SpladePooling":
            features = module(features)
            continue
        # The module's own loop over the tokens would fix their number.
        weights = (
            (features["token_embeddings"] * tokens["attention_mask"][..., None]).relu().log1p()
        )
        weights = weights.log1p() if module.activation_function == "log1p_relu" else weights
        is_max = module.pooling_strategy == "max"
        features["sentence_embedding"] = weights.amax(dim=1) if is_max else weights.sum(dim=1)
    return {"weights": features["sentence_embedding"]}


def recipe(files: Files, options: Options) -> Recipe:
    model = load_modules(SparseEncoder, files, options)
    most, model.max_active_dims = model.max_active_dims, None
    text = Text.of(
        model, model.tokenizer, _answer, most_weights=most, **prompt_settings(model, files)
    )

    def original(request: Values) -> Values:
        texts = request["request"]["inputs"]
        return {"weights": model.encode(texts, batch_size=1).to_dense().cpu().numpy()}

    requests = [{"request": {"inputs": list(x)}} for x in samples.texts(model.max_seq_length)]
    steps: Parts = [
        text.read_step(ReadSparse),
        text.network,
        reply_step(ListWeights, weights=["rows", "dims"]),
    ]
    return text.recipe(
        [Pipeline(steps, ["reply"], requests, original, ["/", "/embed_sparse"])],
        max_client_batch_size=MOST_TEXTS,
        model_type={"embedding": {"pooling": "splade"}},
        example={"inputs": "The ferry leaves at dawn."},
    )
