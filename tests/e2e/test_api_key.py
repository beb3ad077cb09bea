"""A key guards every call but those of health and metrics."""

import asyncio
import contextlib

import grpc
import pytest
import torch
from tritonclient.grpc import service_pb2

import aotiserve
from aotiserve._messages import message
from tests.e2e.harness import PATIENCE, Server, entry, refusal, run, write_manifest
from tests.models.basic import Mlp

pytestmark = pytest.mark.sanitized

KEYS = ["first-s3cret", "second-s3cret"]
X = torch.ones(1, 500)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    (folder / "keys").write_text(f"\ufeff{KEYS[0]}\r\n\r\n {KEYS[1]}")
    manifest = write_manifest(folder, entry(Mlp), server={"api_key_file": "keys"})
    with Server(manifest, "--model-control") as up:
        yield up
        assert "s3cret" not in up.log + up.metrics()


def test_the_clients_send_any_of_the_keys(server):
    async def call(key):
        async with aotiserve.AsyncClient(server.address, api_key=key) as client:
            return await client.model("Mlp")(X)

    with aotiserve.Client(server.address, api_key=KEYS[0]) as client:
        torch.testing.assert_close(client.model("Mlp")(X), asyncio.run(call(KEYS[1])))
    with aotiserve.Client(server.address, api_key=KEYS[0] + "x") as client:
        assert refusal(client.model("Mlp"), X) == "UNAUTHENTICATED: the API key is wrong"


def test_only_the_rpcs_of_health_answer_without_a_key(server):
    native = message("InferRequest").DESCRIPTOR.file.services_by_name["Inference"]
    services = [native, service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]]
    paths = [f"/{one.full_name}/{rpc.name}" for one in services for rpc in one.methods]
    paths += [
        f"/grpc.reflection.{v}.ServerReflection/ServerReflectionInfo" for v in ("v1", "v1alpha")
    ]

    def code(channel, path):
        call = channel.stream_stream(path)(iter([b""]), timeout=PATIENCE)
        with contextlib.suppress(grpc.RpcError):
            list(call)
        return call.code().name

    with grpc.insecure_channel(server.address) as channel:
        codes = {path: code(channel, path) for path in paths}
    refusals = ("UNAUTHENTICATED", "UNIMPLEMENTED")
    answered = {path.split("/")[2] for path, got in codes.items() if got not in refusals}
    assert answered == {"ServerLive", "ServerReady", "ModelReady"}
    assert server.health() == (True, True)


def test_only_health_and_the_empty_page_answer_without_a_key(server):
    header = {"Authorization": f"bearer {KEYS[1]}"}
    routes = server.fetch("/openapi.json", headers=header)[1]["paths"]
    routes |= {"/openapi.json": {"get": 0}, "/v2/repository/models/Mlp/unload": {"post": 0}}
    answered = {
        (method, path)
        for path, methods in routes.items()
        for method in methods
        if server.exchange(path, method=method.upper())[0] != 401
    }
    health = {"/v2/health/live", "/v2/health/ready", "/v2/models/Mlp/ready", "/health", "/ping"}
    assert answered == {("get", path) for path in ("/", *health)}
    assert server.fetch("/v1/models")[1]["error"]["code"] == "invalid_api_key"
    assert server.fetch("/v2", headers={"Authorization": KEYS[0]})[0] == 401
    assert server.fetch("/v2/models/Mlp/call", [X.tolist()], header)[0] == 200


def test_without_a_key_no_body_is_awaited_and_no_model_is_named(server):
    assert server.fetch("/v2/models/Mlp/call", b"", {"Content-Length": "1000000"})[0] == 401
    assert server.fetch("/v2/models/absent/ready") == (404, {"error": "it is not ready"})


@pytest.mark.parametrize(("text", "error"), [("\n", "holds no key"), ("my s3cret", "line 1 must")])
def test_a_file_without_a_usable_key_stops_the_start(tmp_path, text, error):
    (keys := tmp_path / "keys").write_text(text)
    done = run("serve", write_manifest(tmp_path, entry(Mlp)), "--api-key-file", keys)
    assert (done.returncode, error in done.stderr, "s3cret" in done.stderr) == (1, True, False)


def test_a_reload_revokes_a_key_and_never_opens_the_server(serve, tmp_path):
    def admitted():
        headers = [{"Authorization": f"Bearer {key}"} for key in KEYS]
        return [server.fetch("/v2", headers=each)[0] == 200 for each in [*headers, {}]]

    (keys := tmp_path / "keys").write_text(KEYS[0])
    server = serve(entry(Mlp), server={"api_key_file": "keys"})
    keys.write_text(KEYS[1])
    assert (server.reload(), admitted()) == (True, [False, True, False])
    keys.write_text("")
    assert (server.reload(), admitted()) == (False, [False, False, False])
