"""Steps that take JSON and files, routes below /models/NAME, and a folder as one model."""

import json
from http.client import HTTPConnection

import numpy as np
import openai
import pytest

from tests.e2e.harness import PATIENCE, Server, entry, load_error, refusal, write_manifest
from tests.e2e.steps import OPTION, step, tensor
from tests.models.basic import Mlp

pytestmark = pytest.mark.sanitized

JSON, FILE = {"dtype": "json"}, tensor("bytes")
DESCRIBE = step(
    "describe", {"body": JSON, "route": OPTION, "content_type": OPTION}, {"reply": JSON}
)
REVERSE = step("reverse", {"file": FILE}, {"file": FILE}, load="on_demand")
TRANSCRIBE = step("transcribe", {"file": FILE}, {"reply": JSON})
ROUTES = {"/again": "app", "/files/reverse": "reverse", "/v1/audio/transcriptions": "transcribe"}
APP = [{"name": "app", "steps": ["describe"], "routes": ROUTES}, DESCRIBE, REVERSE, TRANSCRIBE]
METRICS = {"words_total": None, "length": {"buckets": [1, 10], "help": "Of a word."}}


def models():
    return [*APP, entry(Mlp), step("measure", {"body": JSON}, {"reply": JSON}, metrics=METRICS)]


def post(server, path, body, headers=None):
    connection = HTTPConnection(server.http_address, timeout=PATIENCE)
    connection.request("POST", path, body, headers or {})
    with connection.getresponse() as response:
        found = response.status, response.headers["Content-Type"], response.read()
    connection.close()
    return found


def export_folder(folder):
    folder.mkdir()
    manifest = write_manifest(folder, *APP, server={"max_rank": 3})
    return manifest.parent


@pytest.mark.parametrize("body", [{"id": 2**63 + 1, "tags": ["é🙂", None, {"a": 1.5}]}, [], "x", 0])
def test_any_json_reaches_a_step_and_comes_back_by_every_transport(server, body):
    status, reply = server.fetch("/models/describe", body, {"Content-Type": "text/x"})
    assert (status, reply["same"], reply["route"], reply["type"]) == (200, body, "/", "text/x")
    assert server.fetch("/v2/models/describe/call", {"body": body})[1]["reply"]["same"] == body
    over_grpc = server.model("describe")(body=json.dumps(body))["reply"]
    assert json.loads(over_grpc.item())["same"] == body


@pytest.mark.parametrize("body", [b"", b"{", b"NaN", b'"\xff"', b'"\\ud800"', b"[" * 200_000])
def test_what_is_not_json_is_refused(server, body):
    status, reply = server.fetch("/models/describe", body)
    assert (status, reply["error_type"]) == (400, "Validation")
    assert 'input "body"' in reply["error"]


def test_a_reply_that_json_cannot_hold_is_the_step_s_fault(server):
    status, reply = server.fetch("/models/describe", "nan")
    assert (status, 'output "reply" is no JSON' in reply["error"]) == (500, True)


def test_a_route_is_answered_by_its_model_and_at_the_root_if_no_other_has_it(server):
    for base in ("", "/models/app", "/models/app/versions/1"):
        assert post(server, f"{base}/files/reverse", b"\xff\0a") == (
            200,
            "application/octet-stream",
            b"a\0\xff",
        )
        assert server.fetch(f"{base}/again", {})[1]["route"] == "/again"
    assert "/models/app/again" in server.fetch("/openapi.json")[1]["paths"]


@pytest.mark.parametrize(
    ("path", "status", "error"),
    [
        ("/", 400, 'choose from "Mlp", "app", "measure"'),
        ("/absent", 404, "there is nothing at"),
        ("/models/app/absent", 404, "there is nothing at"),
        ("/models/absent/again", 404, 'there is no model "absent"'),
        ("/models/app/versions/2", 404, "there is no version 2"),
        ("/models/Mlp/again", 400, "cannot serve this route"),
        ("/models/Mlp/embed", 400, "`inputs` must hold"),
    ],
)
def test_a_wrong_path_is_explained(server, path, status, error):
    got, reply = server.fetch(path, {})
    assert (got, error in reply["error"]) == (status, True), reply


def test_any_other_model_takes_plain_json_and_has_health_and_facts(server):
    body = {"input_0": np.ones((1, 500)).tolist()}
    wanted = server.fetch("/v2/models/Mlp/call", body)
    assert (
        server.fetch("/models/Mlp", body) == server.fetch("/models/Mlp/invocations", body) == wanted
    )
    assert [server.fetch(x)[0] for x in ("/ping", "/models/Mlp/health", "/models/x/health")] == [
        200,
        200,
        404,
    ]
    assert server.fetch("/models/Mlp/info")[1]["model_id"] == "Mlp"


def test_openai_s_client_sends_its_file_in_a_form(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(
        base_url=server.http_url + "/v1", api_key="none", http_client=http
    ) as client:
        create, file = client.audio.transcriptions.create, ("a.wav", b"\r\n--\xe9\r\n\r\n.")
        assert create(model="app", file=file).text == "\r\n--é\r\n\r\n."
        assert create(model="app", file=file, response_format="text") == "\r\n--é\r\n\r\n.\n"
        with pytest.raises(openai.BadRequestError, match='not "srt"'):
            create(model="app", file=file, response_format="srt")
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    for headers, error in (({}, "must be multipart"), (form, "cut short")):
        reply = server.fetch("/v1/audio/transcriptions", b"--b\r\n", headers)[1]
        assert error in reply["error"]["message"]


def test_a_step_adds_to_its_counters_and_histograms(server):
    for body in ({"words_total": 2, "length": [0.5, 7, 70]}, {"words_total": 3}, {}):
        assert server.fetch("/models/measure", body) == (200, None)
    assert server.fetch("/models/measure", {"words_total": -1})[0] == 500
    assert server.metric("step_words_total", "measure") == 5
    assert server.metric("step_length_bucket", "measure", le="10") == 2
    assert server.metric("step_length_sum", "measure") == 77.5


def test_a_pipelines_step_on_demand_has_no_process_until_its_first_request(serve):
    server = serve({"name": "outer", "steps": ["reverse"]}, REVERSE)
    assert server.workers() == []
    assert server.model("outer")(file=b"ab")["file"] == b"ba"
    assert (len(server.workers()), server.metric("worker_restarts_total", "reverse")) == (1, 0)


def test_a_package_that_gets_no_rows_gives_none(serve):
    first = step(
        "keep_positive", {"x": tensor("float32", "n")}, {"input_0": tensor("float32", "k", 500)}
    )
    model = serve({"name": "p", "steps": ["keep_positive", "Mlp"]}, first, entry(Mlp)).model("p")
    for value, rows in ((1, 1), (-1, 0)):
        assert model(x=np.float32([value]))["output_0"].shape == (rows, 128)


def test_a_folder_is_one_model_that_loads_reloads_and_unloads_whole(serve, tmp_path):
    folder = export_folder(tmp_path / "app")
    entries = [{"name": "a", "path": "app", "version": 2}, {"name": "b", "path": "app"}]
    server = serve(*entries, flags=["--model-control"])
    assert list(server.listed()) == [("a", 2), ("b", 1)]
    assert "NOT_FOUND" in refusal(server.model("a-describe"), body="1")
    assert post(server, "/models/a/files/reverse", b"ab")[2] == b"ba"
    assert server.metric("requests_total", "a", code="OK", version=2) == 1
    assert server.metric("batch_size_count", "a-reverse", version=2) == 1

    def process():
        return server.fetch("/models/b", {})[1]["pid"]

    before = process()
    assert (server.reload(), process()) == (True, before)
    write_manifest(folder, *APP[:3], TRANSCRIBE | {"python": "absent.py:f"})
    assert (server.reload(), process()) == (False, before)
    write_manifest(folder, *APP[:3], TRANSCRIBE | {"instances": 2})
    assert server.reload()
    assert process() != before
    for name in "ab":
        assert server.fetch(f"/v2/repository/models/{name}/unload", {})[0] == 200
    assert server.workers() == []


def test_a_folder_needs_one_outermost_model(tmp_path):
    (folder := tmp_path / "two").mkdir()
    assert "no manifest.yaml" in load_error(tmp_path, {"name": "m", "path": "two"})
    write_manifest(folder, DESCRIBE, REVERSE)
    assert "it has 2 models that are no other's step" in load_error(
        tmp_path, {"name": "m", "path": "two"}
    )


def test_serve_takes_several_targets(tmp_path):
    manifest = write_manifest(tmp_path, DESCRIBE)
    with Server(manifest, package := entry(Mlp)["path"]) as server:
        assert {name for name, _ in server.listed()} == {"describe", package.split("/")[-1][:-4]}
