"""aotiserve.v1.Inference, through stubs generated from our .proto and through grpcurl."""

import base64
import importlib
import json
import subprocess
import sys

import grpc
import pytest
import torch

from tests.e2e.harness import assert_same, entry
from tests.models.basic import Mlp, SinCos
from tests.models.case import ROOT, eager, expected

pytestmark = pytest.mark.sanitized
ROW = {"name": "input_0", "dtype": "float32", "shape": [1, 500], "data": bytes(2000)}


def models():
    return [entry(Mlp), entry(SinCos, name="net", version=2), entry(Mlp, name="net", version=10)]


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stubs")
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT}/proto/aotiserve/v1"]
    subprocess.run([*protoc, *outputs, "inference.proto"], check=True)
    sys.path.append(str(folder))
    return importlib.import_module("inference_pb2")


@pytest.fixture
def stub(server, messages):
    with grpc.insecure_channel(server.address) as channel:
        yield importlib.import_module("inference_pb2_grpc").InferenceStub(channel)


def grpcurl(*arguments):
    return subprocess.check_output(["grpcurl", "-plaintext", *arguments], text=True)


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_infer_equals_eager(stub, messages, compression):
    call = eager(Mlp).call(3)
    x = ROW | {"shape": [3, 500], "data": call.args[0].numpy().tobytes()}
    reply = stub.Infer(messages.InferRequest(model="Mlp", inputs=[x]), compression=compression)
    (y,) = reply.outputs
    assert (reply.model, reply.version, y.name, y.dtype) == ("Mlp", 1, "output_0", "float32")
    result = torch.frombuffer(bytearray(y.data), dtype=torch.float32).reshape(*y.shape)
    assert_same(result, expected(Mlp, call))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], 'input "input_0" is missing'),
        ([ROW, ROW], 'input "input_0" is given twice'),
        ([ROW | {"name": "input_1"}], 'did you mean "input_0"?'),
        ([ROW | {"name": "x\n" * 10_000}], r'"x\nx\n'),
        ([ROW | {"dtype": "float64"}], "is float64, but the model takes float32"),
        ([ROW | {"dtype": "FP32"}], '"FP32"'),
        ([ROW | {"shape": [500]}], "has shape [500], but the model takes [batch, 500]"),
        ([ROW | {"shape": [1, 499]}], "has shape [1, 499], but the model takes [batch, 500]"),
        ([ROW | {"shape": [1] * 30}], "but the model takes [batch, 500]"),
        ([ROW | {"shape": [0, 500], "data": b""}], "dim 0 (batch) must be 1 or more"),
        ([ROW | {"shape": [-1, 500]}], "no size may be negative"),
        ([ROW | {"data": bytes(1999)}], "has 1999 bytes of data, but float32[1, 500] takes 2000"),
        ([ROW | {"shape": [2**62 + 1, 500]}], "takes more than 2^63"),
    ],
)
def test_a_malformed_request_is_refused_and_the_server_goes_on(stub, messages, inputs, message):
    with pytest.raises(grpc.RpcError) as error:
        stub.Infer(messages.InferRequest(model="Mlp", inputs=inputs))
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert message in error.value.details()
    assert len(error.value.details()) < 500
    assert stub.Infer(messages.InferRequest(model="Mlp", inputs=[ROW])).outputs


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"model": "nothing"}, grpc.StatusCode.NOT_FOUND),
        ({"model": "Mlp", "version": 2}, grpc.StatusCode.NOT_FOUND),
        ({"model": "Mlp", "outputs": ["nothing"]}, grpc.StatusCode.INVALID_ARGUMENT),
    ],
)
def test_what_does_not_exist_is_an_error(stub, messages, fields, code):
    with pytest.raises(grpc.RpcError) as error:
        stub.Infer(messages.InferRequest(inputs=[ROW], **fields))
    assert error.value.code() == code


def test_version_zero_is_the_highest(stub, messages):
    listed = stub.ListModels(messages.ListModelsRequest()).models
    assert [(model.name, model.version) for model in listed] == [
        ("Mlp", 1),
        ("net", 2),
        ("net", 10),
    ]
    assert all(model.state == model.STATE_READY for model in listed)
    assert stub.Infer(messages.InferRequest(model="net", inputs=[ROW])).version == 10
    assert len(stub.GetSignature(messages.GetSignatureRequest(model="net", version=2)).inputs) == 2


def test_grpcurl_lists_the_services(server):
    services = {"aotiserve.v1.Inference", "inference.GRPCInferenceService", "grpc.health.v1.Health"}
    assert services <= set(grpcurl(server.address, "list").split())


def test_grpcurl_describes_every_service_and_checks_health(server):
    assert "rpc ModelStreamInfer" in grpcurl(server.address, "describe")
    assert "SERVING" in grpcurl(server.address, "grpc.health.v1.Health/Check")


def test_grpcurl_calls_infer(server):
    request = {"model": "Mlp", "inputs": [ROW | {"data": base64.b64encode(ROW["data"]).decode()}]}
    reply = grpcurl("-d", json.dumps(request), server.address, "aotiserve.v1.Inference/Infer")
    assert json.loads(reply)["outputs"][0]["shape"] == ["1", "128"]
