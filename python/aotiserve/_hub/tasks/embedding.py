"""A vector for each text. The server's own routes speak to the clients."""

from typing import Any

from sentence_transformers import SentenceTransformer

from aotiserve._hub import samples
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Parts, Pipeline, Recipe, Values
from aotiserve._hub.text import Text, load_modules, prompt_settings
from aotiserve._hub.trial import Tensors


def recognises(files: Files) -> bool:
    return files.kind == "SentenceTransformer"


def _answer(model: Any, tokens: Tensors) -> Tensors:
    encoder, *rest = model
    pooling_mask = tokens.pop("pooling_mask", tokens["attention_mask"])
    features = encoder(tokens) | {"attention_mask": pooling_mask}
    for module in rest:
        features = module(features)
    return {"embedding": features["sentence_embedding"][:, : model.truncate_dim]}


def recipe(files: Files, options: Options) -> Recipe:
    model = load_modules(SentenceTransformer, files, options)
    settings = prompt_settings(model, files)
    prompts = {name: prompt for name, prompt in settings["prompts"].items() if prompt}
    if "chat" not in settings and not all(getattr(x, "include_prompt", True) for x in model):
        settings["unpooled_tokens"] = {
            prompt: model.preprocess([""], prompt=prompt)["prompt_length"]
            for prompt in prompts.values()
        }
    masks = bool(settings.get("unpooled_tokens"))
    text = Text.of(model, model.tokenizer, _answer, takes_pooling_mask=masks, **settings)

    def original(request: Values) -> Values:
        texts, name = list(request["text"]), request.get("prompt_name")
        return {"embedding": model.encode(texts, prompt_name=name, batch_size=1)}

    requests: list[Values] = [{"text": texts} for texts in samples.texts(model.max_seq_length)]
    requests += [requests[0] | {"prompt_name": name} for name in prompts]
    steps: Parts = [text.tokenize_step("prompt_name", "input_type", "text_format"), text.network]
    pooling = next((x.pooling_mode for x in model if hasattr(x, "pooling_mode")), None)
    return text.recipe(
        [Pipeline(steps, ["embedding", "token_count"], requests, original)],
        model_type={"embedding": {"pooling": "last_token" if pooling == "lasttoken" else pooling}},
    )
