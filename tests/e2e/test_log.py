"""The log, as a collector reads it."""

import json

import grpc
import pytest
import tritonclient.grpc as triton

from aotiserve._messages import message, method
from tests.e2e.harness import entry, run
from tests.models.basic import Mlp

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
ID = 'order "7"\nforged line'


def test_a_failed_request_s_line_carries_its_id_and_traceparent(serve):
    server = serve(entry(Mlp))
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError):
        method(channel, "Infer")(
            message("InferRequest")(model="Mlp", id=ID), metadata=[("traceparent", TRACEPARENT)]
        )
    assert server.log.splitlines()[-1].endswith(
        f'code=INVALID_ARGUMENT id="order \\"7\\"\\nforged line" traceparent="{TRACEPARENT}": '
        'Mlp: input "input_0" is missing'
    )


@pytest.mark.sanitized
def test_in_json_each_line_is_an_object(serve):
    server = serve(entry(Mlp), flags=["--log-format=json"])
    with (
        triton.InferenceServerClient(server.address) as client,
        pytest.raises(triton.InferenceServerException),
    ):
        client.infer("Mlp", [], request_id=ID, headers={"traceparent": TRACEPARENT})
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    wanted = {"level": "warning", "code": "INVALID_ARGUMENT", "id": ID, "traceparent": TRACEPARENT}
    assert wanted.items() <= lines[-1].items()


def test_in_json_a_failed_start_is_an_object_too(tmp_path):
    done = run("serve", tmp_path / "gone.yaml", "--log-format=json")
    assert (done.returncode, json.loads(done.stderr)["level"]) == (1, "error")


def test_grpc_s_verbosity_leaves_our_own_lines(serve):
    assert "] ready" in serve(entry(Mlp), env={"GRPC_VERBOSITY": "ERROR"}).log


def test_help_lists_export():
    assert "\n  export " in run("--help").stdout
