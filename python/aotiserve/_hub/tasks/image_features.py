"""A vector for each image, by a model of transformers or timm."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from aotiserve._hub import ExportError, images, samples, timm_images
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Pipeline, Recipe, Values, json_pipeline, reply_step
from aotiserve._hub.steps.image import MOST_IMAGES, Decode
from aotiserve._hub.steps.requests import Arrays, Asked, as_files
from aotiserve._hub.trial import Tensors


class ReadImages:
    """Decodes the images of a request, which is a file or JSON."""

    def __init__(self) -> None:
        self._decode = Decode()

    def __call__(self, request: Any) -> Arrays:
        (asked := Asked.of_file(request.item())).finish()
        return self._decode(as_files(asked.inputs, MOST_IMAGES)) | {"notes": None}


class ListEmbeddings:
    """Gives the embeddings as JSON."""

    def __call__(self, notes: None, embedding: NDArray[np.float32]) -> Arrays:
        return {"reply": embedding}


def recognises(files: Files) -> bool:
    if files.is_timm:
        return not files.config.get("num_classes") or files.is_image_tower
    takes_images = "image_mean" in files.read("preprocessor_config.json")
    is_one_encoder = "text_config" not in files.config and not files.config.get(
        "is_encoder_decoder"
    )
    return takes_images and is_one_encoder and files.kind.endswith("Model")


def _load(
    files: Files, options: Options
) -> tuple[Any, images.Preparation, Callable[[Any, torch.Tensor], Tensors]]:
    if files.is_timm:
        model = timm_images.load(
            files, options, **({} if files.is_image_tower else {"num_classes": 0})
        )
        return model, timm_images.preparation(model), lambda model, x: {"embedding": model(x)}
    model, report = transformers.AutoModel.from_pretrained(
        files.folder,
        dtype=getattr(torch, options.loaded_in),
        trust_remote_code=options.trust_remote_code,
        output_loading_info=True,
    )
    # A ViT that was trained to classify has no pooler, and transformers makes up a random one.
    lacks_pooler = any(key.startswith("pooler.") for key in report["missing_keys"])

    def answer(model: Any, batch: torch.Tensor) -> Tensors:
        outputs = model(batch)
        pooled = None if lacks_pooler else outputs.get("pooler_output")
        vector: torch.Tensor = outputs.last_hidden_state[:, 0] if pooled is None else pooled
        if pooled is None and vector.dim() != 2:
            raise ExportError("it gives a map of features, and not one vector for each image")
        return {"embedding": vector.flatten(1)}

    return model, images.preparation_by(images.load_processor(files, options)), answer


def recipe(files: Files, options: Options) -> Recipe:
    model, preparation, answer = _load(files, options)

    def original(request: Values) -> Values:
        return {
            "embedding": answer(model, preparation.batch(request["image"]))["embedding"].numpy()
        }

    network = preparation.network(model, answer, options)
    requests = [{"image": x} for x in samples.images()]
    reply = reply_step(ListEmbeddings, embedding=["rows", "width"])
    for_json = json_pipeline(
        [preparation.read_step(ReadImages), network, reply],
        samples.images()[1].tolist(),
        lambda file: original({"image": [file]})["embedding"],
        ["/", "/embed_image"],
        "json",
    )
    main = Pipeline([preparation.decode_step(), network], ["embedding"], requests, original)
    return Recipe([main, for_json], preparation.settings)
