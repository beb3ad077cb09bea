"""The Open Inference Protocol, through Triton's own client."""

import subprocess
import sys

import grpc
import numpy as np
import pytest
import torch
import tritonclient.grpc as triton
from google.protobuf import descriptor_pb2, descriptor_pool
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.e2e.harness import assert_same, entry
from tests.e2e.tritonclient_input import floats
from tests.models.basic import Mlp
from tests.models.case import ROOT, eager, expected
from tests.models.packaging import WeightsBlob
from tests.models.signatures import EveryDtype, Typed

pytestmark = pytest.mark.sanitized
TYPED_FIELDS = {
    "BOOL": "bool_contents", "UINT8": "uint_contents", "INT8": "int_contents",
    "INT16": "int_contents", "INT32": "int_contents", "INT64": "int64_contents",
    "FP32": "fp32_contents", "FP64": "fp64_contents",
    "UINT16": "uint_contents", "UINT32": "uint_contents", "UINT64": "uint64_contents",
}  # fmt: skip


def models():
    return [entry(Mlp), entry(WeightsBlob), entry(EveryDtype), entry(Typed)]


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def typed_request(client, values):
    request = service_pb2.ModelInferRequest(model_name="Typed")
    for spec in client.get_model_metadata("Typed").inputs:
        contents = {TYPED_FIELDS[spec.datatype]: values.get(spec.datatype, [1, 0])}
        request.inputs.add(name=spec.name, datatype=spec.datatype, shape=[2], contents=contents)
    return request


def refusal(stub, request):
    with pytest.raises(grpc.RpcError) as error:
        stub.ModelInfer(request)
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    return error.value.details()


def test_our_proto_is_a_subset_of_triton_s(tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT}/proto", f"-o{tmp_path}/set"]
    subprocess.run([*protoc, "--include_imports", "inference/open_inference.proto"], check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file:
        ours = pool.AddSerializedFile(file.SerializeToString())

    def numbers(enum):
        return enum and {value.name: value.number for value in enum.values}

    def compare(message, theirs):
        if message.name == "Unread":
            return
        assert message.full_name == theirs.full_name
        if message.file.name.endswith("model_config.proto"):  # Any config must parse.
            assert set(message.fields_by_name) == set(theirs.fields_by_name)
        for field in message.fields:
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type) == (other.number, other.type), field.full_name
            assert field.is_repeated == other.is_repeated, field.full_name
            assert numbers(field.enum_type) == numbers(other.enum_type)
            if field.message_type:
                compare(field.message_type, other.message_type)

    methods = ours.services_by_name["GRPCInferenceService"].methods
    assert len(methods) == 12
    for method in methods:
        other = service_pb2.DESCRIPTOR.pool.FindMethodByName(method.full_name)
        compare(method.input_type, other.input_type)
        compare(method.output_type, other.output_type)


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("Mlp", "1")
    assert not client.is_model_ready("Mlp", "2")
    assert not client.is_model_ready("nothing")
    assert client.get_server_metadata().name == "aotiserve"
    metadata = client.get_model_metadata("Mlp", as_json=True)
    assert metadata["versions"] == ["1"]
    assert metadata["inputs"] == [{"name": "input_0", "datatype": "FP32", "shape": ["-1", "500"]}]
    assert metadata["outputs"] == [{"name": "output_0", "datatype": "FP32", "shape": ["-1", "128"]}]


def test_every_dtype_has_triton_s_name(client):
    datatypes = [spec.datatype for spec in client.get_model_metadata("EveryDtype").inputs]
    assert " ".join(datatypes) == (
        "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 BF16 FP32 FP64 FP32"
    )


@pytest.mark.parametrize(
    ("x", "shift", "result"),
    [
        ("input_0", "shift", "output_0"),
        ("INPUT__0", "INPUT__1", "OUTPUT__0"),
        ("input__0", "Input__1", "output__0"),
        ("ARGS[0]", "KWARGS[shift]", "RESULT"),
    ],
)
def test_a_reply_uses_the_spelling_that_was_asked_for(client, x, shift, result):
    call = eager(WeightsBlob).call(3)
    inputs = [floats(shift, call.kwargs["shift"]), floats(x, call.args[0])]
    outputs = [triton.InferRequestedOutput(result)]
    reply = client.infer("WeightsBlob", inputs, outputs=outputs, request_id="7", priority=1)
    assert (reply.get_response().id, reply.get_response().model_version) == ("7", "1")
    assert_same(torch.tensor(reply.as_numpy(result)), expected(WeightsBlob, call))


def test_typed_contents_get_a_raw_reply(client, stub):
    values = {"BOOL": [True, False], "UINT8": [255, 0], "UINT16": [65535, 1]}
    values |= {"UINT32": [2**32 - 1, 1], "UINT64": [2**64 - 1, 1]}
    values |= {"INT8": [-128, 127], "INT16": [-32768, 5]}
    values |= {"INT32": [-(2**31), 1], "INT64": [2**62 + 1, -1], "FP32": [0.5, 2], "FP64": [0.1, 1]}
    reply = triton.InferResult(stub.ModelInfer(typed_request(client, values)))
    for i, sent in enumerate(values.values()):
        np.testing.assert_array_equal(reply.as_numpy(f"output_{i}"), sent[::-1])


def test_a_typed_value_that_does_not_fit_is_refused(client, stub):
    assert "128 does not fit in INT8" in refusal(stub, typed_request(client, {"INT8": [0, 128]}))


def test_raw_and_typed_contents_do_not_mix(client, stub):
    request = typed_request(client, {})
    request.raw_input_contents.append(b"\0\1")
    assert "raw_input_contents has 1 entries, but there are 11 inputs" in refusal(stub, request)
    request.raw_input_contents.extend([b""] * 10)
    assert "all raw or all typed" in refusal(stub, request)


def test_a_parameter_that_would_change_the_reply_is_refused(client):
    shared = triton.InferRequestedOutput("output_0")
    shared.set_shared_memory("region", 512)
    with pytest.raises(triton.InferenceServerException, match=r"shared_memory_.* is not supported"):
        client.infer("Mlp", [floats("input_0", torch.ones(1, 500))], outputs=[shared])
