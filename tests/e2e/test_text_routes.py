"""The routes that embed and rerank."""

import base64
import json
import subprocess

import cohere
import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient

from tests.e2e.steps import OPTION, embedder, embedding_of, step, tensor
from tests.models.steps import ids_of

pytestmark = pytest.mark.sanitized

LINES = ["a ferry", "née 東京 🙂", 'two\n"lines"']


def models():
    texts = {"query": tensor("string"), "documents": tensor("string", "n")}
    scores = {"score": tensor("float32", "n"), "token_count": tensor("int64", "n")}
    return [*embedder(), step("shared_letters", texts, scores)]


@pytest.fixture
def client(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=server.http_url + "/v1", api_key="none", http_client=http) as made:
        yield made


def embed(client, given, **options):
    reply = client.embeddings.create(model="embed", input=given, **options)
    assert [one.index for one in reply.data] == list(range(len(reply.data)))
    return np.array([one.embedding for one in reply.data])


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_openais_client_gets_embeddings_of_texts_and_of_token_ids(client, options):
    wanted = np.array([embedding_of(line) for line in LINES])
    ids = [ids_of(line) for line in LINES]
    for given, rows in ((LINES, 3), (LINES[0], 1), (ids, 3), (ids[0], 1)):
        np.testing.assert_allclose(embed(client, given, **options), wanted[:rows], atol=1e-5)


def test_a_reply_counts_its_tokens_and_a_hub_id_finds_its_model(client):
    reply = client.embeddings.create(model="someone/embed", input=LINES)
    assert (reply.model, reply.usage.total_tokens) == ("embed", len("".join(LINES)))


def test_another_publisher_s_model_of_the_same_name_is_not_found(serve):
    pipeline, *steps = embedder()
    server = serve(pipeline | {"hub_id": "acme/embed"}, *steps)
    for name, status in {"embed": 200, "acme/embed": 200, "other/embed": 404}.items():
        assert server.fetch("/v1/embeddings", {"model": name, "input": "a"})[0] == status


def test_a_logit_becomes_a_relevance_unless_it_is_wanted_raw_and_cuts_are_counted(serve):
    texts = {"query": tensor("string"), "documents": tensor("string", "n"), "truncate": OPTION}
    outputs = {"score": tensor("float32", "n"), "logit": tensor("float32", "n")}
    server = serve(step("logit_of_length", texts, outputs | {"truncated": tensor("bool", "n")}))

    def scores(**options):
        reply = server.fetch("/v1/rerank", {"query": "", "documents": ["ab", "abc"], **options})[1]
        return [hit["relevance_score"] for hit in reply["results"]]

    assert scores() == pytest.approx([0.7310586, 0.5])
    assert scores(raw_scores=True, truncate="START") == [1, 0]
    assert server.metric("truncated_texts_total", "logit_of_length") == 2


def test_a_shortened_embedding_keeps_its_length_of_1(client):
    start = embedding_of("ferry")[:5]
    wanted = start / np.linalg.norm(start)
    np.testing.assert_allclose(embed(client, "ferry", dimensions=5)[0], wanted, atol=1e-5)


def test_a_named_prompt_goes_before_the_text(client):
    got = embed(client, "ferry", extra_body={"prompt_name": "query"})
    np.testing.assert_allclose(got[0], embedding_of("query: ferry"), atol=1e-5)


def test_only_models_that_fit_a_route_are_listed(client):
    assert [model.id for model in client.models.list()] == ["embed", "shared_letters"]
    assert client.models.retrieve("embed").id == "embed"
    with pytest.raises(openai.NotFoundError, match="shared_letters") as error:
        client.models.retrieve("absent")
    assert error.value.code == "model_not_found"


def test_the_logs_first_request_works(server):
    command = server.wait_for_log(r"try: (curl .*/v1/embeddings .*)")[1]
    reply = json.loads(subprocess.check_output(command + " --noproxy '*'", shell=True))
    np.testing.assert_allclose(reply["data"][0]["embedding"], embedding_of("Hello"), atol=1e-5)


def test_documents_come_back_best_first(server):
    body = {"query": "abc", "documents": ["x", {"text": "cab"}, "aé", "b"], "top_n": 3}
    status, reply = server.fetch("/v1/rerank", body | {"return_documents": True})
    assert (status, reply["usage"]) == (200, {"total_tokens": 7})
    assert reply["results"] == [
        {"index": index, "relevance_score": score, "document": {"text": text}}
        for index, score, text in ((1, 3, "cab"), (2, 1, "aé"), (3, 1, "b"))
    ]
    assert len(server.fetch("/v1/rerank", body | {"top_n": 9})[1]["results"]) == 4


def test_cohere_s_client_embeds_and_reranks(server):
    client = cohere.ClientV2("none", base_url=server.http_url)
    reply = client.embed(
        model="embed", texts=LINES, input_type="clustering", embedding_types=["float", "base64"]
    )
    np.testing.assert_allclose(reply.embeddings.float_, list(map(embedding_of, LINES)), atol=1e-5)
    assert np.frombuffer(base64.b64decode(reply.embeddings.base64[1]), "f4") == pytest.approx(
        reply.embeddings.float_[1]
    )
    with pytest.raises(cohere.BadRequestError, match="int8"):
        client.embed(model="embed", texts=LINES, input_type="clustering", embedding_types=["int8"])
    hits = client.rerank(model="shared_letters", query="ab", documents=["x", "ab"], top_n=1).results
    assert [(hit.index, hit.relevance_score) for hit in hits] == [(1, 2)]


def test_hugging_face_s_client_embeds_and_compares(server):
    client, wanted = (
        InferenceClient(f"{server.http_url}/models/embed"),
        np.array(list(map(embedding_of, LINES))),
    )
    np.testing.assert_allclose(client.feature_extraction(LINES), wanted, atol=1e-5)
    got = client.feature_extraction("ferry", prompt_name="query")
    np.testing.assert_allclose(got, [embedding_of("query: ferry")], atol=1e-5)
    np.testing.assert_allclose(
        client.sentence_similarity(LINES[1], LINES), wanted @ wanted[1], atol=1e-5
    )


def test_the_routes_of_text_embeddings_inference_rerank_and_normalize(server, serve):
    body = {"query": "ab", "texts": ["x", "ab"], "return_text": True}
    wanted = [{"index": 1, "score": 2, "text": "ab"}, {"index": 0, "score": 0, "text": "x"}]
    assert (
        server.fetch("/rerank", body)
        == server.fetch("/models/shared_letters", body)
        == (200, wanted)
    )
    assert server.fetch("/rerank", {"query": "a"})[1]["error_type"] == "Validation"

    pipeline, *steps, _ = embedder()
    raw = serve(pipeline | {"steps": pipeline["steps"][:2], "outputs": ["pooled"]}, *steps)

    def length(route, **options):
        return np.linalg.norm(raw.fetch(route, {"inputs": "ferry", **options})[1])

    assert length("/embed") == pytest.approx(1)
    assert length("/embed", normalize=False) == length("/") != pytest.approx(1)


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        ("embeddings", {}, 400, "`input` must hold at least one text"),
        ("embeddings", {"input": []}, 400, "`input` must hold at least one text"),
        ("embeddings", {"input": ["a", 1]}, 400, "`input` must be a string, a list"),
        ("embeddings", {"input": [[-1]]}, 400, "`input` must be a string, a list"),
        ("embeddings", {"input": "a", "dimensions": 17}, 400, "`dimensions` may be 16 at most"),
        ("embeddings", {"input": "a", "dimensions": 0}, 400, "`dimensions` must be a whole"),
        ("embeddings", {"input": "a", "encoding_format": "hex"}, 400, 'not "hex"'),
        ("embeddings", {"input": "a", "model": "Masked"}, 400, "which needs an input `text`"),
        ("embeddings", {"input": "a", "model": "absent"}, 404, 'choose from "embed"'),
        ("embeddings", b'{"input": "\\ud800"}', 400, "text 0 of `input`"),
        ("embeddings", b'{"input": ["a", "b", "\\ud800"]}', 400, "text 2 of `input`"),
        ("embeddings", {"input": "a", "truncate": False}, 400, "it has no input `truncate`"),
        ("embeddings", {"input": "a", "late_chunking": True}, 400, "is not supported here"),
        ("embeddings", None, 405, "only POST"),
        ("rerank", {"documents": ["a"]}, 400, "`query` is missing"),
        ("rerank", {"query": "a", "documents": []}, 400, "at least one text"),
        ("rerank", {"query": "a", "documents": [{}]}, 400, "a document has no `text`"),
    ],
)
def test_a_bad_request_gets_an_error_in_openais_form(server, route, body, status, message):
    got, reply = server.fetch(f"/v1/{route}", body)
    assert (got, reply["error"]["type"]) == (status, "invalid_request_error")
    assert message in reply["error"]["message"]
