"""What the HTTP port answers: the Open Inference Protocol, plain JSON and its own description."""

import contextlib
import email.utils
import gzip
import json
import math
import re
import subprocess
import zlib
from http.client import HTTPConnection

import numpy as np
import openapi_spec_validator
import pytest
import torch
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton
from jsonschema import Draft202012Validator
from torch.utils import _pytree as pytree

from tests.e2e.harness import Server, as_served, assert_same, entry, run
from tests.models.basic import Gather, Mlp
from tests.models.case import Call, eager, expected, package
from tests.models.kinds import Bags
from tests.models.signatures import DTYPES, EveryDtype, Nested, Typed

pytestmark = pytest.mark.sanitized

ODD_NAME = "it's a/b ü"
LABELS = [f"class {i}" for i in range(100)]
X = np.linspace(-1, 1, 1000, dtype="f4").reshape(2, 500)
GZIP, DEFLATE = ({"Content-Encoding": coding} for coding in ("gzip", "deflate"))
OWN_PAGE = {"Origin": "http://localhost:1", "Host": "localhost:1"}
JAGGED = {"click_starts": {"offsets_into": "clicks"}, "tag_starts": {"offsets_into": "tags"}}


def models():
    labelled = entry(Mlp, outputs={"output_0": {"labels": LABELS}})
    others = map(entry, (Gather, EveryDtype, Nested, Typed))
    return [labelled, entry(Mlp, name=ODD_NAME, version=4), entry(Bags, inputs=JAGGED), *others]


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.http_address) as connected:
        yield connected


def mlp(x=X):
    return expected(Mlp, Call((torch.tensor(x),)))


def mlp_input(**changes):
    tensor = {"name": "input_0", "datatype": "FP32", "shape": [2, 500], "data": X.tolist()}
    return tensor | changes


def test_it_describes_itself_as_it_does_over_grpc(server, client):
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert [client.is_model_ready(ODD_NAME, version) for version in "45"] == [True, False]
    with triton_grpc.InferenceServerClient(server.address) as other:
        assert client.get_server_metadata() == other.get_server_metadata(as_json=True)
        index = other.get_model_repository_index(as_json=True)["models"]
    assert client.get_model_repository_index() == index
    assert client.get_model_metadata(ODD_NAME) == {
        "name": ODD_NAME,
        "versions": ["4"],
        "platform": "torch_aoti",
        "inputs": [{"name": "input_0", "datatype": "FP32", "shape": [-1, 500]}],
        "outputs": [{"name": "output_0", "datatype": "FP32", "shape": [-1, 128]}],
    }
    assert client.get_model_config("Mlp")["input"][0]["dims"] == [500]
    assert len(client.get_inference_statistics()["model_stats"]) == len(models())
    assert client.get_inference_statistics("Mlp", "1")["model_stats"][0]["name"] == "Mlp"


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_tritonclient_gets_the_same_in_every_form(client, binary_in, binary_out, coding):
    reply = client.infer(
        ODD_NAME,
        [triton.InferInput("input_0", X.shape, "FP32").set_data_from_numpy(X, binary_in)],
        outputs=[triton.InferRequestedOutput("output_0", binary_out)],
        request_id='say "ü"',
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    assert_same(torch.tensor(reply.as_numpy("output_0")), mlp())
    assert reply.get_response()["id"] == 'say "ü"'
    assert ("data" in reply.get_output("output_0")) != binary_out


def test_the_fields_of_an_input_may_come_in_any_order(server):
    backwards = dict(reversed(mlp_input(parameters=None, note={"a": [1.5, None]}).items()))
    status, reply = server.fetch(
        "/v2/models/Mlp/infer", {"model_name": "Mlp", "inputs": [backwards]}
    )
    assert status == 200
    assert_same(torch.tensor(reply["outputs"][0]["data"]).view(2, 128), mlp())


def test_json_keeps_every_bit_of_every_dtype(server):
    pairs = []
    for dtype in DTYPES[:9] + DTYPES[11:]:
        limits = torch.finfo if dtype.is_floating_point else torch.iinfo
        pairs.append(
            [False, True] if dtype == torch.bool else [limits(dtype).min, limits(dtype).max]
        )
    pairs[-2:] = [[2.0**-149, pairs[-2][1]], [math.pi, pairs[-1][0]]]
    status, reply = server.fetch("/v2/models/Typed/call", [pairs])
    reply[-2] = np.array(reply[-2], "f4").tolist()
    assert (status, reply) == (200, [pair[::-1] for pair in pairs])

    pairs[-2:] = [[math.nan, "Infinity"], [-math.inf, "NaN"]]
    reply = server.fetch("/v2/models/Typed/call", [pairs])[1]
    assert reply[-2:] == [["Infinity", "NaN"], ["NaN", "-Infinity"]]

    call = eager(EveryDtype).call(3)
    as_lists = pytree.tree_map(torch.Tensor.tolist, list(call.args))
    vectors, _ = server.fetch("/v2/models/EveryDtype/call", as_lists)[1]
    assert vectors == [vector.tolist() for vector in expected(EveryDtype, call)[0]]


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"data": [1] * 999}, "has 999 values, which do not make the shape [2, 500]"),
        ({"data": X.T.tolist()}, "is nested as [500, 2], but its shape is [2, 500]"),
        ({"data": [[1] * 499, [1] * 501]}, "ragged"),
        ({"data": [1e39] * 1000}, "value 0 is 1e+39, but float32 takes numbers in its range"),
        ({"data": [1, "nan"] * 500}, 'value 1 is "nan", but float32 takes numbers'),
        ({"datatype": "FP64"}, "is float64, but the model takes float32"),
        ({"datatype": "BYTES", "data": ["a"] * 1000}, "is bytes, but the model takes float32"),
        ({"shape": [2, -500]}, "whole numbers of 0 or more"),
        ({"shape": [2**40, 2**40]}, "do not make the shape"),
        ({"shape": [1] * 33}, "max_rank of 32"),
        ({"data": None}, "either `data` or the parameter binary_data_size"),
        ({"data": None, "parameters": {"binary_data_size": 4000}}, "only 0 bytes are left"),
        ({"parameters": {"shared_memory_region": "a"}}, "is not supported"),
    ],
)  # fmt: skip
def test_a_bad_tensor_is_refused_by_name(server, changes, error):
    status, reply = server.fetch("/v2/models/Mlp/infer", {"inputs": [mlp_input(**changes)]})
    assert status == 400
    assert 'input "input_0"' in reply["error"]
    assert error in reply["error"]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "error"),
    [
        ("/v2/models/Mlpp/infer", {"inputs": []}, {}, 404, 'no model "Mlpp"'),
        ("/v2/models/Mlp/versions/x/call", {}, {}, 404, 'no version "x"'),
        ("/v2/models/%ff%0a/ready", None, {}, 404, r'"\xff\n"'),
        ("http://a.test/v2/models/Mlpp", None, {}, 404, 'no model "Mlpp"'),
        ("/v2/models/Mlp/call?sequence_end=soon", {}, {}, 400, "must be true or false"),
        ("/v1/models/Mlp:predict", {}, {}, 404, "/openapi.json lists the routes"),
        ("/v2/models/Mlp/infer", None, {}, 405, "only POST"),
        ("/v2/repository/models/Mlp/unload", b"", {}, 403, "--model-control"),
        ("/v2/models/Mlp/infer", {"input_0": [[1]]}, {}, 400, "post to /call"),
        ("/v2/models/Mlp/infer", b'{"inputs": []} x', {}, 400, "not valid JSON"),
        ("/v2/models/Mlp/infer", b'{"a": ' + b"[" * 9999 + b"]" * 9999 + b"}", {}, 400, "deep"),
        ("/v2/models/Mlp/infer", b"{}", {"Inference-Header-Content-Length": 3}, 400, "of 2 bytes"),
        ("/v2/models/Mlp/infer", b"{}", {"Content-Encoding": "br"}, 415, '"br"'),
        ("/v2/models/Mlp/infer", zlib.compress(b"{}")[:-1], DEFLATE, 400, "decompressed"),
        ("/v2/models/Mlp/infer", gzip.compress(bytes(2**26 + 1)), GZIP, 413, "max_message_size"),
        ("/v2/models/Mlp/call", {"input": [[1]]}, {}, 400, 'did you mean "input_0"?'),
        ("/v2/models/Mlp/call?outputs=y", {}, {}, 400, 'did you mean "output"?'),
        ("/v2/models/Mlp/call", {}, {"Origin": "http://example.test"}, 403, "web page"),
        ("/v2/models/Mlp/call", {}, {"Origin": "http://a.test", "Host": "a.test"}, 403, "web page"),
        ("/v2/models/Mlp/call", {}, OWN_PAGE, 400, "is missing"),
    ],
    ids=lambda value: str(value)[:24],
)  # fmt: skip
def test_a_bad_request_gets_its_status_and_a_reason(server, path, body, headers, status, error):
    got, reply = server.fetch(path, body, headers)
    assert error in reply["error"]
    assert got == status


def test_plain_json_nests_like_forward(server):
    call = eager(Nested).call(2)
    features, _, _, pair = call.args
    body = {"input_0": vars(features), "input_2": None, "input_3": list(pair)}
    body = pytree.tree_map_only(torch.Tensor, torch.Tensor.tolist, body | call.kwargs)
    status, reply = server.fetch("/v2/models/Nested/call", body)
    assert status == 200, reply
    wanted = json.loads(json.dumps(as_served(expected(Nested, call)), default=torch.Tensor.tolist))
    (got, structure), (values, wanted_structure) = map(pytree.tree_flatten, (reply, wanted))
    assert structure == wanted_structure
    assert got == pytest.approx(values, abs=1e-5)
    picked = server.fetch("/v2/models/Nested/call?output=parts.0&output=it%27s+%C3%BC", body)[1]
    assert picked == {"parts.0": reply["parts"][0], "it's ü": reply["it's ü"]}


def test_classification_gives_the_highest_with_their_labels(server, client):
    top = mlp().topk(128)
    wanted = [[[str(i), *LABELS[i : i + 1]] for i in row] for row in top.indices.tolist()]
    with triton_grpc.InferenceServerClient(server.address) as other:
        for transport, connection in ((triton, client), (triton_grpc, other)):
            x = transport.InferInput("input_0", X.shape, "FP32").set_data_from_numpy(X)
            too_many = transport.InferRequestedOutput("output_0", class_count=1000)
            rows = connection.infer("Mlp", [x], outputs=[too_many]).as_numpy("output_0")
            parts = [[text.decode().split(":") for text in row] for row in rows]
            assert [[part[1:] for part in row] for row in parts] == wanted
            assert_same(
                torch.tensor([[float(part[0]) for part in row] for row in parts]), top.values
            )
    plain = server.fetch("/v2/models/Mlp/call?classification=2", [X.tolist()])[1]
    assert plain == [[text.decode() for text in row[:2]] for row in rows]


def test_labels_come_from_a_file_as_it_is_saved_and_follow_a_reload(serve, tmp_path):
    def best():
        return server.fetch("/v2/models/Mlp/call?classification=1", [X.tolist()])[1][0][0]

    labelled = entry(Mlp, outputs={"output_0": {"labels": "labels.txt"}})
    (tmp_path / "labels.txt").write_text("\ufeff" + "café\r\n" * 128, newline="")
    server = serve(labelled)
    assert best().endswith(f":{mlp()[0].argmax()}:café")
    (tmp_path / "labels.txt").write_text("tea\n" * 128)
    assert server.reload()
    assert best().endswith(":tea")
    (tmp_path / "labels.txt").unlink()
    assert not server.reload()
    assert "cannot read the labels in" in server.log


def test_the_openapi_description_is_valid_and_true(server):
    document = server.fetch("/openapi.json")[1]
    openapi_spec_validator.validate(document)

    def check(value, part):
        schema = part["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": document["components"]}).validate(value)

    calls = {path: it["post"] for path, it in document["paths"].items() if path.endswith("/call")}
    assert len(calls) == len(models())
    for path, operation in calls.items():
        example = server.fetch(path.removesuffix("call") + "example")[1]
        check(example, operation["requestBody"])
        status, reply = server.fetch(path, example)
        assert status == 200, reply
        check(reply, operation["responses"]["200"])
    for path, operations in document["paths"].items():
        if "get" in operations:
            status, headers, _ = server.exchange(path)
            assert status == (400 if path == "/info" else 200), (
                path
            )  # It needs a model's name here.
            assert headers.get_content_type() in operations["get"]["responses"]["200"]["content"]


@pytest.mark.parametrize("case", [Mlp, Nested])
def test_the_curl_lines_of_inspect_and_of_the_log_work(tmp_path, case):
    (path := tmp_path / "it's $(a) model.pt2").symlink_to(package(case))
    with Server(path) as server:
        printed = run("inspect", path).stdout.splitlines()[-1]
        command = printed.replace("127.0.0.1:8000", server.http_address)
        assert command == re.search(r"try: (.*)", server.log)[1]
        reply = subprocess.check_output(["sh", "-c", command], env={"PATH": "/usr/bin:/bin"})
        assert "error" not in json.loads(reply)


def test_models_are_loaded_and_unloaded_over_http(serve):
    server = serve(entry(Mlp), flags=["--model-control"])
    with triton.InferenceServerClient(server.http_address) as client:
        client.unload_model("Mlp")
        assert server.fetch("/v2/models/Mlp/call", [X.tolist()])[0] == 503
        assert server.fetch("/v2/repository/index", {"ready": True}) == (200, [])
        with pytest.raises(triton.InferenceServerException, match='"config" is not supported'):
            client.load_model("Mlp", config="{}")
        client.load_model("Mlp")
        assert client.is_model_ready("Mlp")


def test_http_is_off_unless_a_port_is_given():
    with Server(package(Mlp), http=False) as server:
        assert "HTTP" not in server.log
        assert "aotiserve_http" not in server.metrics()


def test_a_reply_has_a_date_an_id_and_what_a_cache_needs(server):
    def headers(**sent):
        with contextlib.closing(HTTPConnection(server.http_address)) as connection:
            connection.request("GET", "/v2", headers=sent)
            return connection.getresponse().headers

    assert email.utils.parsedate_to_datetime(headers()["Date"]).tzname() == "UTC"
    assert headers()["Vary"] == "Accept-Encoding"
    assert headers()["X-Request-Id"] != headers()["X-Request-Id"]
    assert headers(**{"x-request-id": "mine"})["X-Request-Id"] == "mine"
