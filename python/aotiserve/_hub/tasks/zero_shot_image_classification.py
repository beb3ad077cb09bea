"""Texts and images in one space, as CLIP and SigLIP have them, and so any labels for an image."""

import copy
import dataclasses
import json
import re
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch.nn.functional import normalize

from aotiserve._hub import images, samples
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import (
    FILE,
    JSON,
    OPTION,
    Pipeline,
    Recipe,
    Step,
    Values,
    json_pipeline,
    reply_step,
)
from aotiserve._hub.steps.image import MOST_IMAGES, Decode
from aotiserve._hub.steps.requests import (
    MOST_ROWS,
    Arrays,
    Asked,
    as_files,
    as_texts,
    ranked,
    read_settings,
    sigmoid,
    softmax,
)
from aotiserve._hub.steps.text import TextStep
from aotiserve._hub.text import Text, load_with_tokenizer
from aotiserve._hub.trial import Tensors


def _has_image(inputs: Any) -> bool:
    """Whether there is a file, a data: URL, or the start of an image in base64."""
    start = re.compile(r"data:image/|(/9j/|iVBORw0KGg|R0lGOD|UklGR|Qk|SUkq|TU0A)[\w+/-]{32}")
    items = inputs if isinstance(inputs, list) else [inputs]
    return any(isinstance(x, bytes) or (isinstance(x, str) and start.match(x)) for x in items)


class ReadTextsAndImages(TextStep):
    """Reads images with their `candidate_labels`, or else images or texts to embed."""

    def __init__(self) -> None:
        super().__init__()
        self._decode = Decode()

    def __call__(self, request: Any, route: Any = "") -> Arrays:
        asked = Asked.of_file(request.item())
        labels: list[str] = []
        texts: list[str] = []
        files: list[bytes] = []
        if asked.has("candidate_labels"):
            labels, texts = asked.hypotheses("This is a photo of {}.")
        if labels or str(route) == "/embed_image" or _has_image(asked.inputs):
            files = as_files(asked.inputs, MOST_IMAGES)
        else:
            texts = as_texts(asked.inputs, "inputs")
        truncate = asked.truncation()
        asked.flag("normalize")  # They always are.
        asked.finish()
        notes = {"labels": labels, "is_lone": not isinstance(asked.inputs, list)}
        return self.singles(texts, truncate) | self._decode(files) | {"notes": notes}


class Match:
    """Ranks the labels for each image, or gives the embeddings that were asked for.

    In steps.json, `scale` and `bias` turn a cosine into a logit. With a bias, each label is judged
    apart from the others.
    """

    def __init__(self) -> None:
        self._settings = read_settings()

    def __call__(
        self, notes: Any, embedding: NDArray[Any], image_embedding: NDArray[Any]
    ) -> Arrays:
        if not notes["labels"]:
            return {"reply": embedding if len(embedding) else image_embedding}
        logits = self._settings["scale"] * np.einsum("id,ld->il", image_embedding, embedding)
        bias = self._settings["bias"]
        scores = softmax(logits) if bias is None else sigmoid(logits + bias)
        rows = [ranked(notes["labels"], row) for row in scores]
        return {"reply": rows[0] if notes["is_lone"] else rows}


def recognises(files: Files) -> bool:
    has_towers = "text_config" in files.config and "vision_config" in files.config
    return has_towers and files.kind.endswith("Model")


def _without(model: Any, tower: str) -> Any:
    """So that a package holds only its own half of the weights."""
    half = copy.copy(model)
    half._modules = {name: x for name, x in model._modules.items() if name != tower}
    return half


def recipe(files: Files, options: Options) -> Recipe:
    model, tokenizer = load_with_tokenizer(transformers.AutoModel, files, options)
    processor = images.load_processor(files, options)
    preparation = images.preparation_by(processor)
    # SigLIP was trained on texts that are padded to one length, and reads the padding.
    bias = getattr(model, "logit_bias", None)
    fixed = 0 if bias is None else model.config.text_config.max_position_embeddings

    def embed_text(model: Any, tokens: Tensors) -> Tensors:
        ids, mask = tokens["input_ids"], tokens["attention_mask"]
        # CLIP finds a text's end by its id, which may be that of the padding too.
        tokens["input_ids"] = ids.masked_fill(mask == 0, tokenizer.pad_token_id if fixed else 0)
        if fixed:
            filler = ids.new_full((ids.shape[0], fixed), tokenizer.pad_token_id)
            places = torch.arange(fixed, device=ids.device)
            tokens = {
                "input_ids": torch.cat([tokens["input_ids"], filler], 1).index_select(1, places)
            }
        return {"embedding": normalize(model.get_text_features(**tokens).pooler_output.float())}

    def embed_image(model: Any, batch: torch.Tensor) -> Tensors:
        return {"image_embedding": normalize(model.get_image_features(batch).pooler_output.float())}

    text = Text.of(
        _without(model, "vision_model"),
        tokenizer,
        embed_text,
        scale=float(model.logit_scale.exp()),
        bias=None if bias is None else float(bias),
        **preparation.settings,
    )
    text.limit_ids(model.config.text_config.vocab_size)
    seeing = preparation.network(_without(model, "text_model"), embed_image, options)
    seeing = dataclasses.replace(seeing, role="images")

    def library(texts: list[str], file: bytes) -> Any:
        padding = {"padding": "max_length", "max_length": fixed} if fixed else {"padding": True}
        tokens = tokenizer(texts, truncation=True, return_tensors="pt", **padding)
        tokens = {"input_ids": tokens["input_ids"]} if fixed else tokens
        return model(**tokens, pixel_values=preparation.batch([file]))

    def original_texts(request: Values) -> Values:
        return {"embedding": library(list(request["text"]), pictures[0]).text_embeds.numpy()}

    def original(request: bytes) -> Any:
        if not request.startswith(b"{"):
            return library(["a"], request).image_embeds.numpy()
        labels = json.loads(request)["parameters"]["candidate_labels"]
        (logits,) = library([f"This is a photo of {x}." for x in labels], request).logits_per_image
        scores = logits.sigmoid() if fixed else logits.softmax(dim=0)
        return [{"score": score} for score in sorted(scores.tolist(), reverse=True)]

    pictures = samples.images()[0].tolist()
    labelled = samples.file_request(
        pictures[0], candidate_labels=["a cat", "coloured squares", "Ada"]
    )
    outputs = text.outputs("texts") | preparation.pixels("images") | {"notes": JSON}
    read = Step("read", ReadTextsAndImages, {"request": FILE, "route": OPTION}, outputs)
    reply = reply_step(Match, embedding=["texts", "width"], image_embedding=["images", "width"])
    reply = dataclasses.replace(reply, dims={"texts": [0, MOST_ROWS], "images": [0, MOST_IMAGES]})
    texts = [{"text": x} for x in samples.texts(tokenizer.model_max_length)[1:4]]
    return text.recipe(
        [
            json_pipeline(
                [read, text.network, seeing, reply],
                [labelled, *pictures],
                original,
                ["/", "/embed_image"],
            ),
            Pipeline(
                [text.tokenize_step(), text.network],
                ["embedding", "token_count"],
                texts,
                original_texts,
                ["/embed"],
                "texts",
            ),
        ]
    )
