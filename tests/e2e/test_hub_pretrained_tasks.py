"""Public models answer Hugging Face's client as their own libraries do."""

import contextlib
import io
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import soxr
import transformers
from huggingface_hub import InferenceClient
from matplotlib import cbook
from PIL import Image
from sentence_transformers import MultiVectorEncoder, SparseEncoder

from aotiserve._hub import command
from tests.e2e import hub_models
from tests.e2e.harness import Server
from tests.e2e.local_hub import serve_from_hub
from tests.e2e.uncompiled import assert_same_entries

pytestmark = [pytest.mark.pretrained, pytest.mark.slow]

TEXTS = [
    "🙂 Ada Löfgren sails from Göteborg to New York.",
    "UNESCO met in Paris, twice.",
    "Cats purr.",
]
FILLER = "The harbour was quiet and the tide was low. " * 130
DISTILBERT = "distilbert/distilbert-base-uncased"


@contextlib.contextmanager
def client_of(model):
    with serve_from_hub(model) as server:
        assert "known answers: 2 of 2 pass" in server.log
        assert "requests are merged" in server.log
        yield InferenceClient(server.http_url)


def plain(entries):
    return [{key: value for key, value in entry.items() if value is not None} for entry in entries]


def portrait(size):
    return Image.open(cbook.get_sample_data("grace_hopper.jpg")).resize(size)


def image_pipeline(task, model):
    processor = transformers.AutoImageProcessor.from_pretrained(model, backend="pil")
    return transformers.pipeline(task, model, image_processor=processor)


def test_entities():
    model = "dslim/bert-base-NER"
    library = transformers.pipeline("token-classification", model, aggregation_strategy="simple")
    with client_of(model) as client, ThreadPoolExecutor(3) as pool:
        for text, got in zip(TEXTS, pool.map(client.token_classification, TEXTS), strict=True):
            assert_same_entries(plain(got), library(text))
        got = client.token_classification(TEXTS[0], aggregation_strategy="max")
        assert_same_entries(plain(got), library(TEXTS[0], aggregation_strategy="max"))
        text = FILLER.join(TEXTS)
        found = [(x.entity_group, x.start, x.end) for x in client.token_classification(text)]
        wanted = [(x["entity_group"], x["start"], x["end"]) for x in library(text, stride=128)]
        assert found == wanted
        assert text[found[-1][1] : found[-1][2]] == "Paris"


def test_answers():
    model = "distilbert/distilbert-base-cased-distilled-squad"
    question = "Where does Ada sail from?"
    tokens = transformers.AutoTokenizer.from_pretrained(model)(
        question, TEXTS[0], return_tensors="pt"
    )
    logits = transformers.AutoModelForQuestionAnswering.from_pretrained(model)(**tokens)
    chances = (x.softmax(dim=1).max().item() for x in (logits.start_logits, logits.end_logits))
    first, last = (tokens.token_to_chars(int(x.argmax())) for x in logits.values())
    with client_of(model) as client:
        assert client.question_answering(question, TEXTS[0]).score == pytest.approx(
            np.prod([*chances]), abs=2e-3
        )
        for context in (TEXTS[0], FILLER + TEXTS[0] + FILLER):
            found = client.question_answering(question, context)
            assert found.answer == context[found.start : found.end]
            assert found.answer == TEXTS[0][first.start : last.end]


def test_zero_shot_labels():
    model = "cross-encoder/nli-MiniLM2-L6-H768"
    library, labels = transformers.pipeline("zero-shot-classification", model), ["pets", "travel"]
    with client_of(model) as client:
        for text, many in ((TEXTS[0], False), (TEXTS[2] + FILLER, True)):
            got = client.zero_shot_classification(text, labels, multi_label=many)
            wanted = library(text, labels, multi_label=many)
            assert [x.label for x in got] == wanted["labels"]
            np.testing.assert_allclose([x.score for x in got], wanted["scores"], atol=1e-4)


def test_gaps():
    library, text = (
        transformers.pipeline("fill-mask", DISTILBERT),
        "Isn't Paris the [MASK] of France?",
    )
    with client_of(DISTILBERT) as client:
        assert_same_entries(plain(client.fill_mask(text)), library(text))


def test_sparse_embeddings(tmp_path):
    assert command.main([DISTILBERT, str(tmp_path), "--task=sparse-embedding"]) == 0
    wanted = SparseEncoder(DISTILBERT).encode([*TEXTS, FILLER]).to_dense()
    got = np.zeros(wanted.shape)
    with Server(tmp_path) as server:
        for row, entries in zip(
            got, server.fetch("/embed_sparse", {"inputs": [*TEXTS, FILLER]})[1], strict=True
        ):
            row[[entry["index"] for entry in entries]] = [entry["value"] for entry in entries]
    np.testing.assert_allclose(got, wanted, atol=1e-3)


def test_multi_vector_embeddings(tmp_path):
    (library := MultiVectorEncoder(DISTILBERT)).save(
        str(tmp_path / "model"), create_model_card=False
    )
    assert command.main([str(tmp_path / "model"), str(tmp_path / "out")]) == 0
    with Server(tmp_path / "out") as server:
        got = server.fetch("/embed_all", {"inputs": [*TEXTS, FILLER]})[1]
    for vectors, wanted in zip(got, library.encode_document([*TEXTS, FILLER]), strict=True):
        np.testing.assert_allclose(vectors, wanted, atol=1e-4)


def test_zero_shot_image_labels():
    model = "google/siglip-base-patch16-224"
    labels, image = ["an admiral in uniform", "a cat"], portrait((512, 600))
    wanted = image_pipeline("zero-shot-image-classification", model)(image, candidate_labels=labels)
    with client_of(model) as client:
        got = client.zero_shot_image_classification(hub_models.encode(image, "PNG"), labels)
        assert_same_entries(plain(got), wanted)
        assert client.feature_extraction(labels).shape == (2, 768)


def test_objects():
    model = "facebook/detr-resnet-50"
    library = image_pipeline("object-detection", model)
    with client_of(model) as client:
        for image in map(portrait, [(512, 600), (1500, 400), (97, 99)]):
            wanted = sorted(library(image), key=lambda x: -x["score"])
            got = client.object_detection(hub_models.encode(image, "PNG"))
            assert [x.label for x in got] == [x["label"] for x in wanted] != []
            for ours, theirs in zip(got, wanted, strict=True):
                assert dict(ours.box) == pytest.approx(theirs["box"], abs=1)
                assert ours.score == pytest.approx(theirs["score"], abs=1e-3)


def speech(text):
    """Spoken by eSpeak NG."""
    program = shutil.which("espeak-ng") or pytest.skip("espeak-ng is not on PATH")
    sound, rate = soundfile.read(
        io.BytesIO(subprocess.check_output([program, "--stdout", "-s130", text]))
    )
    return soxr.resample(sound, rate, 16000).astype(np.float32)


def test_speech():
    model = "facebook/wav2vec2-base-960h"
    sound = speech("He could wait no longer. The people came to the house in the morning.")
    wanted = transformers.pipeline("automatic-speech-recognition", model)(sound)["text"]
    assert "MORNING" in wanted
    with client_of(model) as client:
        got = client.automatic_speech_recognition(hub_models.sound_file(sound, subtype="FLOAT"))
        assert got.text == wanted
        long = hub_models.sound_file(np.tile(sound, 14), form="FLAC")
        assert client.automatic_speech_recognition(long).text.count("MORNING") == 14
