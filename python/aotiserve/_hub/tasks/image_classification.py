"""The classes of an image, by a model of transformers or timm."""

from typing import Any

import torch
import transformers

from aotiserve._hub import ExportError, classifiers, images, samples, timm_images
from aotiserve._hub.files import Files
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Parts, Pipeline, Recipe, Values, json_pipeline, reply_step
from aotiserve._hub.steps.image import MOST_IMAGES, Decode
from aotiserve._hub.steps.label import Rank, ranking_notes
from aotiserve._hub.steps.requests import Arrays, Asked, as_files, read_settings
from aotiserve._hub.trial import Tensors


class ReadImagesToClassify:
    """Decodes the images of a request, which is a file or JSON."""

    def __init__(self) -> None:
        self._decode, self._function = Decode(), read_settings()["function"]

    def __call__(self, request: Any) -> Arrays:
        asked = Asked.of_file(request.item())
        notes = ranking_notes(asked, self._function, 5) | {
            "is_lone": not isinstance(asked.inputs, list)
        }
        asked.finish()
        return self._decode(as_files(asked.inputs, MOST_IMAGES)) | {"notes": notes}


def recognises(files: Files) -> bool:
    if files.is_timm:
        return bool(files.config.get("num_classes")) and not files.is_image_tower
    return "ForImageClassification" in files.kind


def _load(files: Files, options: Options) -> tuple[Any, images.Preparation, list[str], str]:
    """The model, how it prepares an image, its labels, and what makes scores of its logits."""
    if not files.is_timm:
        model = classifiers.load_model(transformers.AutoModelForImageClassification, files, options)
        preparation = images.preparation_by(images.load_processor(files, options))
        return (
            model,
            preparation,
            classifiers.labels_of(model.config),
            classifiers.function_of(model.config),
        )
    if files.is_image_tower:
        raise ExportError(
            "it is the image tower of a CLIP model, and gives embeddings. If it was trained to "
            "classify since, list its classes as label_names in its config.json"
        )
    if not (model := timm_images.load(files, options)).num_classes:
        raise ExportError("it was not trained to classify: it has no classes")
    return model, timm_images.preparation(model), timm_images.labels(model), "softmax"


def recipe(files: Files, options: Options) -> Recipe:
    model, preparation, labels, function = _load(files, options)

    def answer(model: Any, batch: torch.Tensor) -> Tensors:
        return classifiers.with_scores(
            model(batch) if files.is_timm else model(batch).logits, function
        )

    def original(request: Values) -> Values:
        return {"scores": answer(model, preparation.batch(request["image"]))["scores"].numpy()}

    def original_reply(request: bytes) -> Any:
        best = sorted(original({"image": [request]})["scores"][0], reverse=True)
        return [{"score": score} for score in best[:5]]

    network = preparation.network(model, answer, options)
    steps: Parts = [preparation.decode_step(), network, classifiers.label_step(labels, MOST_IMAGES)]
    reply = reply_step(Rank, logits=["rows", len(labels)])
    for_json: Parts = [preparation.read_step(ReadImagesToClassify), network, reply]
    return Recipe(
        [
            Pipeline(
                steps, classifiers.OUTPUTS, [{"image": x} for x in samples.images()], original
            ),
            json_pipeline(for_json, samples.images()[1].tolist(), original_reply, role="json"),
        ],
        preparation.settings | {"function": function},
        classifiers.label_file(labels),
    )
