"""The objects in an image of any size, each with its label and its box."""

import dataclasses
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image

from aotiserve._hub import ExportError, classifiers, images, samples
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import FILE, JSON, Axis, Recipe, Step, Tensor, json_pipeline, reply_step
from aotiserve._hub.steps.image import blaming_image, open_image
from aotiserve._hub.steps.label import read_labels
from aotiserve._hub.steps.requests import Arrays, Asked, as_files, read_settings, sigmoid, softmax
from aotiserve._hub.trial import Tensors

# A narrower image is stretched. Its boxes are shares of its sides, so they stay right.
SHORTEST_SIDE = 96
# One image is much work. On a GPU, DETR is compiled for fewer than 4 or for more, never for both.
_MAX_BATCH_SIZE = 3


class ReadScene:
    """Decodes an image and resizes it.

    steps.json has either a `size`, or the lengths of the `shorter` and the `longer` side that it
    must fit, and then a number of which each side is a `multiple`.
    """

    def __init__(self) -> None:
        self._settings = read_settings()

    def __call__(self, request: Any) -> Arrays:
        asked = Asked.of_file(request.item())
        threshold = asked.fraction("threshold", 0.5)
        asked.finish()
        (file,) = as_files(asked.inputs, most=1)
        with blaming_image(0):
            image = open_image(file)
            size = self._settings.get("size") or self._fitted(*image.size)
            pixels = np.array(image.resize(size, Image.Resampling[self._settings["resample"]]))
        return {"pixels": pixels[None], "notes": {"size": image.size, "threshold": threshold}}

    def _fitted(self, width: int, height: int) -> tuple[int, int]:
        """It rounds as transformers does."""
        short, long = sorted((width, height))
        wanted = self._settings["shorter"]
        if long / short * wanted > self._settings["longer"]:
            wanted = self._settings["longer"] * short / long
        if round(wanted) != short:
            short, long = round(wanted), int(wanted * long / short)
        step, most = self._settings["multiple"], self._settings["longer"]
        short, long = (max(min(x, most) // step * step, SHORTEST_SIDE) for x in (short, long))
        return (short, long) if width < height else (long, short)


class ListObjects:
    """Lists the objects whose score is over the threshold, with the best first.

    In steps.json, `most` is how many there may be. Where `has_background`, the last class is none,
    and a box has one label. Otherwise each label is judged apart.
    """

    def __init__(self) -> None:
        self._labels, self._settings = read_labels(), read_settings()

    def __call__(self, notes: Any, logits: NDArray[Any], boxes: NDArray[Any]) -> Arrays:
        scores = sigmoid(logits[0])
        if self._settings["has_background"]:
            scores = softmax(logits[0])[:, :-1]
            scores = np.where(scores == scores.max(axis=1, keepdims=True), scores, 0)
        centres, sizes = boxes[0, :, :2], boxes[0, :, 2:]
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2]) * (notes["size"] * 2)
        found = []
        for place in np.argsort(-scores, axis=None, kind="stable")[: self._settings["most"]]:
            box, label = divmod(place, scores.shape[1])
            if scores[box, label] > notes["threshold"]:
                edges = dict(
                    zip(("xmin", "ymin", "xmax", "ymax"), map(int, corners[box]), strict=True)
                )
                found.append(
                    {"label": self._labels[label], "score": scores[box, label], "box": edges}
                )
        return {"reply": found}


def recognises(files: Files) -> bool:
    return files.kind.endswith("ForObjectDetection") and "text_config" not in files.config


def _answer(model: Any, batch: torch.Tensor) -> Tensors:
    found = model(pixel_values=batch)
    return {"logits": found.logits, "boxes": found.pred_boxes}


def _geometry(processor: Any, model_type: str) -> dict[str, Any]:
    if size := images.sides(processor.size):
        return {"size": size}
    shorter, longer = processor.size.get("shortest_edge"), processor.size.get("longest_edge")
    if not (shorter and longer):
        raise ExportError(f"its way of resizing an image is not supported: {processor.size}")
    return {"shorter": shorter, "longer": longer, "multiple": 16 if model_type == "yolos" else 1}


def recipe(files: Files, options: Options) -> Recipe:
    on_cpu = dataclasses.replace(options, device="cpu")  # Until it has been asked for its sizes.
    model = classifiers.load_model(transformers.AutoModelForObjectDetection, files, on_cpu)
    processor = images.load_processor(files, options)
    preparation = images.preparation_by(processor, _geometry(processor, model.config.model_type))
    labels = classifiers.labels_of(model.config)
    library = transformers.ObjectDetectionPipeline(
        model=model, image_processor=processor, device="cpu"
    )

    def original(request: bytes) -> Any:
        found = sorted(library(samples.upright(request), threshold=0), key=lambda x: -x["score"])
        # Further down, scores are so close that rounding may change their order.
        near = {edge: range(x - 1, x + 2) for edge, x in found[0]["box"].items()}
        return [found[0] | {"box": near}, *({"score": x["score"]} for x in found[1:])]

    size = preparation.settings.get("size")
    seen = model(pixel_values=torch.zeros(1, 3, *(size or (256, 256))[::-1], dtype=model.dtype))
    (all_found,) = processor.post_process_object_detection(seen, threshold=-1)
    settings = {
        "most": len(all_found["scores"]),
        "has_background": seen.logits.shape[2] > len(labels),
    }

    axes = (
        []
        if size
        else [Axis(x, preparation.settings["longer"], SHORTEST_SIDE) for x in ("height", "width")]
    )
    network = preparation.network(model, _answer, options)
    network = dataclasses.replace(network, axes=axes, max_batch_size=_MAX_BATCH_SIZE)
    pixels = Tensor("uint8", [1, *(size[::-1] if size else ["height", "width"]), 3])
    read = Step("read", ReadScene, {"request": FILE}, {"pixels": pixels, "notes": JSON})
    reply = reply_step(ListObjects, logits=[1, "boxes", "classes"], boxes=[1, "boxes", 4])
    requests = [samples.file_request(file, threshold=0) for file in samples.images()[0][[0, 3]]]
    return Recipe(
        [json_pipeline([read, network, reply], requests, original)],
        preparation.settings | settings,
        classifiers.label_file(labels),
    )
