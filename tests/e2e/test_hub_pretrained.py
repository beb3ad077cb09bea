"""Public models, exported and served, answer as their own libraries do."""

import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import timm
import transformers
from matplotlib import cbook
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from sklearn.datasets import load_sample_images

from aotiserve._hub import command
from tests.e2e import hub_models
from tests.e2e.harness import Server
from tests.e2e.hub_models import descending, pipeline_scores, strings
from tests.e2e.local_hub import serve_from_hub
from tests.models.case import has_bfloat16
from tests.models.pretrained import SENTENCES

pytestmark = [pytest.mark.pretrained, pytest.mark.slow]

TEXTS = SENTENCES[1:] + hub_models.TEXTS


def call(server, model, **inputs):
    arrays = {name: strings(value) for name, value in inputs.items()}
    return server.model(model.rpartition("/")[2])(**arrays)


def assert_same_vectors(got, wanted):
    got, wanted = np.asarray(got), np.asarray(wanted)
    lengths = np.linalg.norm(got, axis=1), np.linalg.norm(wanted, axis=1)
    assert ((got * wanted).sum(axis=1) / lengths[0] / lengths[1]).min() > 0.9999
    np.testing.assert_allclose(*lengths, rtol=1e-3)


@pytest.fixture(scope="module")
def photos():
    portrait = Image.open(cbook.get_sample_data("grace_hopper.jpg"))
    others = [hub_models.encode(Image.fromarray(x), "JPEG") for x in load_sample_images().images]
    return hub_models.variants(portrait) + others


def image_pipeline(task, model):
    processor = transformers.AutoImageProcessor.from_pretrained(model, backend="pil")
    return transformers.pipeline(task, model, image_processor=processor)


def as_text(files):
    return [base64.b64encode(file).decode() for file in files]


@pytest.mark.parametrize(
    "model", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]
)
def test_embeddings(model):
    library = SentenceTransformer(model)
    wanted = library.encode(TEXTS, batch_size=1)
    with serve_from_hub(model) as server, ThreadPoolExecutor(8) as pool:
        client = openai.OpenAI(base_url=f"{server.http_url}/v1", api_key="unused", max_retries=0)

        def embed(texts):
            reply = client.embeddings.create(model=model, input=texts)
            return [each.embedding for each in reply.data]

        assert_same_vectors(embed(TEXTS), wanted)
        assert_same_vectors(np.concatenate(list(pool.map(embed, TEXTS))), wanted)
        assert_same_vectors(call(server, model, text=TEXTS)["embedding"], wanted)
        assert_same_vectors(embed(library.tokenizer(TEXTS[:3])["input_ids"]), wanted[:3])
        many = [f"Room {number}" for number in range(2047)] + [SENTENCES[0] * 200]
        assert_same_vectors(embed(many)[::23], library.encode(many[::23]))


@pytest.mark.parametrize("flag", ["--int8", "--int8 --cpu=x86-64-v3", "--dtype=bfloat16"])
def test_embeddings_in_a_lower_precision_are_close_and_still_padded(flag, tmp_path):
    if "bfloat16" in flag and not has_bfloat16():
        pytest.skip("this CPU has no instructions for bfloat16")
    model = "sentence-transformers/all-MiniLM-L6-v2"
    assert command.main([model, str(tmp_path), "--device=cpu", *flag.split()]) == 0
    wanted = SentenceTransformer(model).encode(TEXTS, batch_size=1)
    with Server(tmp_path) as server:
        got = call(server, model, text=TEXTS)["embedding"]
        assert "known answers: 2 of 2 pass" in server.log
        assert "requests are merged" in server.log
        assert '"length" is padded' in server.log
    assert "tolerance: 1" not in (tmp_path / "manifest.yaml").read_text()
    assert 0.99 < (got * wanted).sum(axis=1).min() < 0.999999


@pytest.mark.parametrize(
    "model", ["cross-encoder/ms-marco-MiniLM-L6-v2", "cross-encoder/ms-marco-TinyBERT-L2-v2"]
)
def test_reranking(model):
    query = "When does the boat go?"
    documents = [text for text in TEXTS if text != " \n\t"]  # It ties with the empty one.
    wanted = CrossEncoder(model).rank(query, documents, batch_size=1, activation_fn=lambda x: x)
    with serve_from_hub(model) as server:
        request = {"model": model, "query": query, "documents": documents, "raw_scores": True}
        status, reply = server.fetch("/v1/rerank", request)
    assert status == 200, reply
    assert [each["index"] for each in reply["results"]] == [each["corpus_id"] for each in wanted]
    scores = [each["relevance_score"] for each in reply["results"]]
    np.testing.assert_allclose(scores, [each["score"] for each in wanted], atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "cross-encoder/nli-MiniLM2-L6-H768",
    ],
)
def test_text_classification(model):
    pipeline = transformers.pipeline("text-classification", model)
    labels, scores = pipeline_scores(pipeline, TEXTS, top_k=None, truncation=True)
    with serve_from_hub(model) as server:
        got = call(server, model, text=TEXTS)
    assert list(got["label"]) == labels
    np.testing.assert_allclose(descending(got["scores"]), scores, atol=1e-4)


def test_image_classification_with_transformers(photos):
    model = "microsoft/resnet-50"
    labels, scores = pipeline_scores(image_pipeline("image-classification", model), as_text(photos))
    with serve_from_hub(model) as server:
        got = call(server, model, image=photos)
    assert list(got["label"]) == labels
    np.testing.assert_allclose(descending(got["scores"])[:, :5], scores, atol=1e-4)


def test_image_classification_with_timm(photos):
    model = "timm/resnet18.a1_in1k"
    wanted = hub_models.timm_answers(f"hf-hub:{model}", photos).softmax(1)
    with serve_from_hub(model) as server:
        got = call(server, model, image=photos)
    name = timm.data.ImageNetInfo().index_to_description
    assert list(got["label"]) == [name(index) for index in wanted.argmax(1).tolist()]
    np.testing.assert_allclose(got["scores"], wanted, atol=1e-4)


def test_image_features_with_transformers(photos):
    model = "facebook/dinov2-small"
    wanted = image_pipeline("image-feature-extraction", model)(as_text(photos), pool=True)
    with serve_from_hub(model) as server:
        assert_same_vectors(call(server, model, image=photos)["embedding"], np.concatenate(wanted))


def test_image_features_with_timm(photos, tmp_path):
    model = "timm/resnet18.a1_in1k"
    assert command.main([model, str(tmp_path), "--task=image-features"]) == 0
    wanted = hub_models.timm_answers(f"hf-hub:{model}", photos, num_classes=0)
    with Server(tmp_path) as server:
        assert_same_vectors(call(server, model, image=photos)["embedding"], wanted)
