"""The same HTTP requests go to us and to a real Triton. docs/triton.md lists what differs."""

import contextlib
import gzip
import json
import math
from http.client import HTTPConnection

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import triton_to_np_dtype

from tests.e2e.harness import PATIENCE
from tests.e2e.triton_twin import DATATYPES, LABELS, MODELS, both_servers

pytestmark = [pytest.mark.slow, pytest.mark.clients]

X = np.linspace(-1, 1, 1000, dtype="f4").reshape(2, 500)
QUOTED, BARE = ["NaN", "Infinity"], [math.nan, math.inf]
JSON_LENGTH = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    with both_servers(tmp_path_factory.mktemp("servers")) as both:
        yield both


@pytest.fixture
def clients(addresses):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(triton.InferenceServerClient(a)) for a in addresses]


def fetch(address, path, body=None, headers=None):
    """The status and the body. A body to send that is no bytes is JSON."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    with contextlib.closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
        connection.request("GET" if data is None else "POST", path, data, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def x(**changes):
    tensor = {"name": "x", "datatype": "FP32", "shape": [2, 500], "data": X.ravel().tolist()}
    return {key: value for key, value in (tensor | changes).items() if value is not None}


def mlp(tensor=None, at="mlp", **fields):
    return f"/v2/models/{at}/infer", {"inputs": [tensor or x()]} | fields


def mlp_binary(size, data, extra_length=0):
    path, body = mlp(x(data=None, parameters={"binary_data_size": size}))
    text = json.dumps(body).encode()
    return path, text + data, {JSON_LENGTH: len(text) + extra_length}


def mlp_output(**parameters):
    return mlp(outputs=[{"name": "y", "parameters": parameters}])


def typed(datatype, data, **parameters):
    """It sets one input, and asks for the output that has its values."""
    inputs = [
        {"name": f"input__{i}", "datatype": kind, "shape": [2], "data": [0, 1]}
        for i, kind in enumerate(DATATYPES)
    ]
    inputs[0]["data"] = [False, True]
    inputs[i := DATATYPES.index(datatype)]["data"] = data
    outputs = [{"name": f"output__{i}", "parameters": parameters}]
    return "/v2/models/typed/infer", {"inputs": inputs, "outputs": outputs}


def step(rows=1, **parameters):
    tensor = {"name": "x__0", "datatype": "FP32", "shape": [rows, 2], "data": [1, 2] * rows}
    return "/v2/models/sum/infer", {"inputs": [tensor], "parameters": parameters}


def whole_sequence(sequence, rows=1):
    return step(rows, sequence_id=sequence, sequence_start=True, sequence_end=True)


INFER, GOOD = mlp()[0], json.dumps(mlp()[1]).encode()
# By the status that we give, and the status that Triton gives.
REQUESTS = {
    (200, 200): {
        "index": ("/v2/repository/index", b""),
        "index of the ready": ("/v2/repository/index", {"ready": True}),
        "flat": mlp(),
        "nested": mlp(x(data=X.tolist())),
        "version": mlp(at="mlp/versions/1"),
        "id": mlp(id='say "ü"'),
        "empty id": mlp(id=""),
        "unknown field": mlp(x(note=1), note=1),
        "unknown parameter": mlp(parameters={"note": "a"}),
        "fraction parameter": mlp(parameters={"note": 0.5}),
        "priority and timeout": mlp(parameters={"priority": 1, "timeout": 60_000_000}),
        "empty outputs": mlp(outputs=[]),
        "binary": mlp_binary(4000, X.tobytes()),
        "gzip": (INFER, gzip.compress(GOOD), {"Content-Encoding": "gzip"}),
        "classes": mlp_output(classification=3),
        "no classes": mlp_output(classification=0),
        "more classes than there are": mlp_output(classification=1000),
        "classes of integers": typed("INT64", [-5, 2**60 + 1], classification=2),
        "classes that tie": typed("FP64", [1, 1], classification=2),
        "sequence of one step": whole_sequence(2**60 + 1),
        "sequence without state": mlp(parameters={"sequence_id": 1, "sequence_start": True}),
    },
    (400, 400): {
        "unknown output": mlp(outputs=[{"name": "nope"}]),
        "unknown input": mlp(x(name="nope")),
        "no inputs": mlp(inputs=[]),
        "input twice": mlp(inputs=[x(), x()]),
        "wrong dtype": mlp(x(datatype="FP64")),
        "unknown dtype": mlp(x(datatype="FLOAT")),
        "bytes": mlp(x(datatype="BYTES", data=["a"] * 1000)),
        "no data": mlp(x(data=None)),
        "wrong shape": mlp(x(shape=[4, 250])),
        "wrong rank": mlp(x(shape=[1000])),
        "no rows": mlp(x(shape=[0, 500], data=[])),
        "empty body": (INFER, b""),
        "binary too short": mlp_binary(4000, X.tobytes()[:-4]),
        "binary left over": mlp_binary(4000, X.tobytes() + bytes(4)),
        "binary of the wrong size": mlp_binary(3996, X.tobytes()[:-4]),
        "json length past the end": mlp_binary(4000, X.tobytes(), 4001),
        "broken gzip": (INFER, b"{}", {"Content-Encoding": "gzip"}),
        "sequence id is missing": step(sequence_start=True),
        "sequence id is 0": whole_sequence(0),
        "sequence never started": step(sequence_id=404),
    },
    (404, 404): {
        "unknown model metadata": ("/v2/models/nope",),
        "unknown model config": ("/v2/models/nope/config",),
        "unknown version metadata": ("/v2/models/mlp/versions/2",),
        "unknown route": ("/v2/nope",),
        "unknown model": mlp(at="nope"),
        "unknown version": mlp(at="mlp/versions/2"),
        "version is no number": mlp(at="mlp/versions/x"),
    },
    (405, 405): {
        "get infer": ("/v2/models/mlp/infer",),
        "post health": ("/v2/health/live", b""),
        "get index": ("/v2/repository/index",),
    },
    (200, 400): {
        "list parameter": mlp(parameters={"note": [1]}),
        "reserved parameter": mlp(parameters={"triton_note": 1}),
        "over max_batch_size": mlp(x(shape=[9, 500], data=[1] * 4500)),
        "classes of bools": typed("BOOL", [False, True], classification=1),
        "sequence step of two rows": whole_sequence(9, rows=2),
    },
    (200, 500): {
        "null parameters": mlp(parameters=None),
        "sequence flag is a number": step(sequence_id=8, sequence_start=1),
    },
    (400, 200): {
        "output twice": mlp(outputs=[{"name": "y"}] * 2),
        "ragged": mlp(x(data=[[1] * 499, [1] * 501])),
        "nested in another shape": mlp(x(data=X.T.tolist())),
        "raw binary with no json": (INFER, X[0].tobytes(), {JSON_LENGTH: 0}),
        "float out of range": typed("FP32", [1e39, 0]),
        "integer out of range": typed("INT8", [300, 0]),
        "sequence id is text": whole_sequence("text"),
    },
    (400, 404): {
        "shared memory": mlp_output(shared_memory_region="a", shared_memory_byte_size=1024),
    },
    (400, 500): {
        "id is a number": mlp(id=7),
        "negative timeout": mlp(parameters={"timeout": -1}),
        "negative priority": mlp(parameters={"priority": -1}),
        "no dtype": mlp(x(datatype=None)),
        "no shape": mlp(x(shape=None)),
        "negative dim": mlp(x(shape=[-1, 500])),
        "too few values": mlp(x(data=[1] * 999)),
        "too many values": mlp(x(data=[1] * 1001)),
        "not json": (INFER, b"{"),
        "text after the json": (INFER, GOOD + b" x"),
        "body is a list": (INFER, []),
        "negative classes": mlp_output(classification=-1),
        "float as a string": typed("FP32", ["1", "2"]),
        "float as a bool": typed("FP32", [False, True]),
        "null": typed("FP32", [None, 1]),
        "negative unsigned": typed("UINT8", [-1, 0]),
        "integer as a fraction": typed("INT32", [1.5, 0]),
        "integer as a whole float": typed("INT32", [1.0, 0]),
        "integer as a bool": typed("INT32", [True, False]),
        "bool as a number": typed("BOOL", [0, 1]),
        "sequence id is negative": whole_sequence(-1),
    },
    (403, 200): {
        "from a web page": (*mlp(), {"Origin": "http://example.test"}),
    },
    (403, 503): {
        "load without control": ("/v2/repository/models/mlp/load", b""),
        "unload without control": ("/v2/repository/models/mlp/unload", b""),
    },
    (404, 200): {
        "shared memory status": ("/v2/systemsharedmemory/status",),
        "log settings": ("/v2/logging",),
        "trace settings": ("/v2/trace/setting",),
    },
    (404, 400): {
        "unknown model ready": ("/v2/models/nope/ready",),
        "unknown version ready": ("/v2/models/mlp/versions/2/ready",),
        "unknown model stats": ("/v2/models/nope/stats",),
    },
    (415, 501): {
        "unknown encoding": (*mlp(), {"Content-Encoding": "br"}),
    },
}


def comparable(body):
    """We write the fewest digits that give a float32 back, and Triton those of a double."""
    reply = json.loads(body)
    for output in reply.get("outputs", ()) if isinstance(reply, dict) else ():
        if output["datatype"] == "FP32":
            output["data"] = np.array(output["data"], "f4").tolist()
    return reply


@pytest.mark.parametrize(
    ("statuses", "sent"),
    [
        pytest.param(statuses, sent, id=name)
        for statuses, requests in REQUESTS.items()
        for name, sent in requests.items()
    ],
)
def test_a_request_gets_the_same_answer_or_a_known_other(addresses, statuses, sent):
    got, bodies = zip(*(fetch(address, *sent) for address in addresses), strict=True)
    assert got == statuses, bodies
    for status, body in zip(statuses, bodies, strict=True):
        assert status == 200 or list(json.loads(body)) == ["error"]
    if statuses == (200, 200):
        assert comparable(bodies[0]) == comparable(bodies[1])


def test_health_is_the_same_but_only_we_send_a_body(addresses, clients):
    for client in clients:
        assert (client.is_server_live(), client.is_server_ready()) == (True, True)
        models = [("mlp", ""), ("mlp", "1"), ("mlp", "2"), ("nope", "")]
        assert [client.is_model_ready(*model) for model in models] == [True, True, False, False]
    assert [fetch(a, "/v2/health/live")[1] for a in addresses] == [b'{"live":true}', b""]


def test_we_claim_only_extensions_that_triton_has(clients):
    ours, theirs = (client.get_server_metadata() for client in clients)
    assert ours.keys() == theirs.keys()
    assert set(ours["extensions"]) < set(theirs["extensions"])


@pytest.mark.parametrize("model", MODELS)
def test_metadata_and_config_describe_the_same_tensors(clients, model):
    ours, theirs = (client.get_model_metadata(model) | {"platform": ""} for client in clients)
    assert ours == theirs
    ours, theirs = (client.get_model_config(model) for client in clients)
    assert ours.keys() < theirs.keys()
    for key in ("dynamic_batching", "sequence_batching"):
        assert (key in ours) == (key in theirs)
    assert ours["max_batch_size"] == theirs["max_batch_size"]
    for role in ("input", "output"):
        for our_tensor, their_tensor in zip(ours[role], theirs[role], strict=True):
            assert {"name", "data_type", "dims"} <= our_tensor.keys()
            assert our_tensor.items() <= their_tensor.items()


def test_statistics_count_alike_but_only_we_count_a_refusal_as_a_failure(addresses, clients):
    def statistics(client):
        (model,) = client.get_inference_statistics("mlp", "1")["model_stats"]
        return model

    def counts(client):
        model = statistics(client)
        stages = [model["inference_stats"][k]["count"] for k in ("success", "queue", "fail")]
        return np.array([model["inference_count"], model["execution_count"], *stages])

    for address, client, failures in zip(addresses, clients, (1, 0), strict=True):
        before = counts(client)
        fetch(address, *mlp())
        fetch(address, *mlp(x(shape=[4, 250])))
        assert (counts(client) - before).tolist() == [2, 1, 1, 1, failures]
    ours, theirs = map(statistics, clients)
    assert theirs.keys() - ours.keys() == {"response_stats", "memory_usage"}
    assert ours["inference_stats"].keys() == theirs["inference_stats"].keys()


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_the_ends_of_each_dtype_come_back_in_every_form(clients, binary_in, binary_out, coding):
    pairs, inputs, outputs = [], [], []
    for i, datatype in enumerate(DATATYPES):
        dtype = np.dtype(triton_to_np_dtype(datatype))
        limits = {"b": None, "f": np.finfo}.get(dtype.kind, np.iinfo)
        pairs.append(np.array([limits(dtype).min, limits(dtype).max] if limits else [0, 1], dtype))
        tensor = triton.InferInput(f"input__{i}", [2], datatype)
        inputs.append(tensor.set_data_from_numpy(pairs[-1], binary_in))
        outputs.append(triton.InferRequestedOutput(f"output__{i}", binary_out))
    codings = {f"{way}_compression_algorithm": coding for way in ("request", "response")}
    for client in clients:
        reply = client.infer("typed", inputs, outputs=outputs, **codings)
        for output, pair in zip(outputs, pairs, strict=True):
            np.testing.assert_array_equal(reply.as_numpy(output.name()), pair[::-1], strict=True)
            assert ("data" in reply.get_output(output.name())) != binary_out


def test_binary_classes_have_the_same_bytes(clients):
    tensor = triton.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)
    outputs = [triton.InferRequestedOutput("y", class_count=128)]
    ours, theirs = (c.infer("mlp", [tensor], outputs=outputs).as_numpy("y") for c in clients)
    assert ours.tolist() == theirs.tolist()
    assert sum(b":class " in text for text in ours[0]) == len(LABELS)


def test_numbers_that_are_not_finite_are_quoted_by_us_and_bare_from_triton(addresses):
    for address, sent, for_quoted in zip(addresses, (QUOTED, BARE), (200, 500), strict=True):
        status, body = fetch(address, *typed("FP32", BARE))
        assert status == 200
        assert json.dumps(sent[::-1], separators=(",", ":")).encode() in body
        assert fetch(address, *typed("FP32", QUOTED))[0] == for_quoted


def test_sequences_that_take_turns_get_the_same_sums_and_controls(clients):
    def steps(client):
        for n in range(3):
            for sequence in (101, 2**60 + 2):
                tensor = triton.InferInput("x__0", [1, 2], "FP32")
                tensor.set_data_from_numpy(np.array([[n, sequence % 10]], "f4"))
                flags = {"sequence_start": n == 0, "sequence_end": n == 2}
                reply = client.infer("sum", [tensor], sequence_id=sequence, **flags)
                yield [reply.as_numpy(name)[0].tolist() for name in ("sum__0", "controls__1")]
        with pytest.raises(triton.InferenceServerException, match=r"\[400\]"):
            client.infer("sum", [tensor], sequence_id=101)

    ours, theirs = (list(steps(client)) for client in clients)
    assert ours == theirs
    assert ours[-2] == [[3, 3], [5, 1, 9, 101]]


def test_a_second_start_begins_the_sequence_again(addresses):
    for address in addresses:
        fetch(address, *step(sequence_id=6, sequence_start=True))
        assert json.loads(fetch(address, *whole_sequence(6))[1])["outputs"][0]["data"] == [1, 2]


def test_only_we_take_a_number_and_its_digits_for_one_sequence(addresses):
    for address, status in zip(addresses, (200, 400), strict=True):
        assert fetch(address, *step(sequence_id=7, sequence_start=True))[0] == 200
        assert fetch(address, *step(sequence_id="7"))[0] == status
        assert fetch(address, *step(sequence_id=7, sequence_end=True))[0] == 200
