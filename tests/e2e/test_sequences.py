"""State that the server keeps between the steps of a sequence."""

import asyncio
import json
import os
import queue
import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import torch
import tritonclient.grpc as triton
import tritonclient.http as triton_http

import aotiserve
from aotiserve._call import Call
from aotiserve._messages import method
from tests.e2e.harness import (
    PATIENCE,
    Server,
    assert_same,
    entry,
    load_error,
    refusal,
    wait_until,
    write_manifest,
)
from tests.e2e.raw_client import http_post, silent_connections
from tests.e2e.tritonclient_input import floats
from tests.models import case as cases
from tests.models.basic import Mlp
from tests.models.case import eager, expected, operator_library, package
from tests.models.faults import Fault
from tests.models.kinds import Decoder
from tests.models.merging import Counter
from tests.models.sequences import Controlled, FragileSum, Listener

LSTM = {"state.0": "h", "state.1": "c"}
ONES = torch.ones(1, 4)
CONTROLLED = """
max_batch_size: 8
input { name: "INPUT__0" data_type: TYPE_FP32 dims: [2] }
output [{ name: "OUTPUT__0" data_type: TYPE_FP32 dims: [2] },
        { name: "OUTPUT__1" data_type: TYPE_INT64 dims: [4] }]
sequence_batching {
  max_sequence_idle_microseconds: 90000000
  oldest { max_candidate_sequences: 4 }
  control_input [
    { name: "START__1" control { kind: CONTROL_SEQUENCE_START int32_false_true: [5, 6] } },
    { name: "END__2" control { kind: CONTROL_SEQUENCE_END bool_false_true: [false, true] } },
    { name: "READY__3" control { kind: CONTROL_SEQUENCE_READY fp32_false_true: [0, 9] } },
    { name: "CORRID__4" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT64 } }]
  state {
    input_name: "STATE__5" output_name: "STATE__2" data_type: TYPE_FP32 dims: [2]
    initial_state { name: "first" data_type: TYPE_FP32 dims: [2] data_file: "first" }
  }
}
"""


def summing(**settings):
    libraries = [operator_library("misbehave.cc"), operator_library("gate.cc")]
    state = {"input_1": "output_1"}
    return entry(FragileSum, state=state, op_libraries=libraries, isolation="process", **settings)


def add(server, sequence, value=1, *flags):
    """The status of a step of FragileSum over HTTP, and its sum or its error."""
    query = "&".join([f"sequence_id={sequence}", *(f"sequence_{flag}" for flag in flags)])
    status, reply = server.fetch(f"/v2/models/FragileSum/call?{query}", [[[value] * 4]])
    return reply[0][0][0] if status == 200 else f"{status}: {reply['error']}"


def listen(step, steps=4):
    state = (torch.zeros(1, 1, 5), torch.zeros(1, 1, 5))
    for x in torch.randn(steps, 1, 3):
        alone = expected(Listener, cases.Call((), {"x": x, "state": state}))
        state = alone["h"], alone["c"]
        assert_same(step(x=x), {"y": alone["y"]})


@pytest.mark.sanitized
def test_sequences_keep_their_own_state_and_share_batches(serve):
    server = serve(entry(Listener, state=LSTM, batching={"max_batch_size": 6, "max_delay": "1h"}))
    model = server.model(Listener)
    signature = model.signature()
    assert signature.has_state
    assert [t.name for t in (*signature.inputs, *signature.outputs)] == ["x", "y"]

    eager(Listener)  # It seeds torch's generator, which the threads below draw from.

    def one_sequence(_):
        with model.sequence() as step:
            listen(step)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(one_sequence, range(6)))
    assert server.metric("batch_size_count", Listener) == 4
    assert server.metric("sequences_ended_total", Listener, reason="ended") == 6
    assert server.metric("sequences", Listener) == server.metric("sequence_bytes", Listener) == 0
    assert "needs a sequence_id" in refusal(model, x=torch.ones(1, 3))


def test_the_asyncio_client_has_sequences_too(serve):
    server = serve(summing())

    async def sums():
        async with (
            aotiserve.AsyncClient(server.address) as client,
            client.model("FragileSum").sequence("größe") as step,
        ):
            return [await step(ONES) for _ in range(2)]

    assert_same(asyncio.run(sums()), [(ONES, None), (2 * ONES, None)])
    assert 'sequence "größe" has ended' in add(server, "gr%C3%B6%C3%9Fe")


def test_a_state_may_grow_from_nothing_up_to_its_bound(serve, tmp_path):
    state = {"cache": "cache"}
    assert "give the state an `initial_shape`" in load_error(tmp_path, entry(Decoder, state=state))
    server = serve(entry(Decoder, state=state, dims={"cache.2": [0, 3]}))
    with server.model(Decoder).sequence() as step:
        sums = [step(x=torch.ones(2, 3))["y"][0, 0].item() for _ in range(4)]
        assert sums == [1, 3, 5, 7]
        assert "does not fit its sequence's state" in refusal(step, x=torch.ones(2, 3))


@pytest.mark.sanitized
def test_steps_on_a_stream_run_in_their_order(serve):
    server = serve(summing(instances=3))
    replies = queue.Queue()
    with triton.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        for n in range(1, 101):
            for sequence in (7, "seven"):
                x = floats("input_0", ONES * n / 128)
                client.async_stream_infer(
                    "FragileSum", [x], sequence_id=sequence, sequence_start=n == 1
                )
        sums = [replies.get(timeout=PATIENCE).as_numpy("output_0")[0, 0] for _ in range(200)]
    assert sums == list(np.repeat(np.cumsum(range(1, 101)) / 128, 2))


@pytest.mark.sanitized
def test_a_failed_step_and_a_dead_worker_leave_the_state_as_it_was(serve):
    server = serve(summing())
    assert add(server, "a", 1, "start") == 1
    assert add(server, "a", Fault.EXCEPTION.value).startswith("400")
    assert add(server, "a", Fault.SEGFAULT.value, "start").startswith("400")
    assert add(server, "a", Fault.EXCEPTION.value, "end").startswith("400")
    server.kill_workers()
    assert add(server, "a") == 2
    assert (
        "does not fit its"
        in server.fetch("/v2/models/FragileSum/call?sequence_id=a", [[[1] * 4] * 2])[1]["error"]
    )
    assert add(server, "a", 5, "start=true") == 5
    assert add(server, "b", Fault.EXCEPTION.value, "start").startswith("400")
    assert "never started" in add(server, "b")


@pytest.mark.sanitized
def test_a_cancelled_step_leaves_the_state_as_it_was(serve, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    server = serve(summing(), env={"GATE": str(gate)})
    assert add(server, "a", 1, "start") == 1
    with grpc.insecure_channel(server.address) as channel:
        request = Call("FragileSum", 0, (), 0, [ONES * 42], {}).request
        request.sequence_id = "a"
        running = method(channel, "Infer").future(request)
        with gate.open("w"):
            running.cancel()
            with silent_connections(server.http_address, 1) as (behind_it,):
                body = json.dumps([[[1000] * 4]]).encode()
                behind_it.sendall(http_post("/v2/models/FragileSum/call?sequence_id=a", body))
                wait_until(lambda: server.metric("held_bytes", kind="requests") > 16 + 40)
            server.wait_for_metric(1, "requests_total", FragileSum, code="CANCELLED")
    # A step that came while the cancelled one still ran would rightly fail with it.
    server.wait_for_metric(2, "requests_total", FragileSum, code="CANCELLED")
    assert add(server, "a") == 2


def test_sequences_are_bounded_in_number_bytes_and_idle_time(serve):
    server = serve(summing(sequences={"max_count": 2}))
    assert [add(server, name, 1, "start") for name in "ab"] == [1, 1]
    assert add(server, "c", 1, "start").startswith("429: FragileSum: it has its max_count of 2")
    assert add(server, "a", 1, "end") == 2
    assert add(server, "c", 1, "start") == 1

    server = serve(summing(sequences={"max_bytes": 20, "max_idle": "2s"}))
    assert add(server, "a", 1, "start") == 1
    assert "max_bytes of 20" in add(server, "b", 1, "start")
    server.wait_for_metric(1, "sequences_ended_total", FragileSum, reason="expired")
    assert "has expired, after max_idle of 2s" in add(server, "a")
    assert add(server, "b", 1, "start") == 1


def test_a_reload_keeps_sequences_unless_it_replaces_the_model(serve, tmp_path):
    server = serve(summing())
    assert add(server, "a", 1, "start") == 1
    write_manifest(tmp_path, summing(), entry(Mlp))
    assert server.reload()
    assert add(server, "a") == 2
    write_manifest(tmp_path, summing(instances=2, sequences={"max_count": 1}))
    assert server.reload()
    assert add(server, "a") == 3
    assert "max_count of 1" in add(server, "b", 1, "start")
    write_manifest(tmp_path, summing(version=2))
    assert server.reload()
    assert "was lost in a reload" in add(server, "a")


def test_a_step_that_a_stream_refuses_fails_those_that_were_sent_behind_it(serve, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    server, replies = serve(summing(), env={"GATE": str(gate)}), queue.Queue()
    with triton.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: replies.put(error.message() if error else "ok"))

        def send(x, sequence_id=1, **flags):
            client.async_stream_infer(
                "FragileSum", [floats("input_0", x)], sequence_id=sequence_id, **flags
            )

        send(ONES * 42, sequence_start=True)
        send(torch.ones(1, 5))
        send(ONES)
        send(torch.ones(1, 5), sequence_id=2)
        server.wait_for_metric(2, "requests_total", FragileSum, code="INVALID_ARGUMENT")
        gate.write_text("")
        first, _, third, _ = (replies.get(timeout=PATIENCE) for _ in range(4))
        assert (first, "an earlier step of its sequence has failed" in third) == ("ok", True)
        send(ONES)
        assert replies.get(timeout=PATIENCE) == "ok"


def test_a_model_without_state_answers_and_warns_once(serve):
    server = serve(entry(Mlp))
    with server.model(Mlp).sequence() as step:
        assert [step(torch.ones(1, 500)).shape for _ in range(3)] == [(1, 128)] * 3
    server.wait_for_log("keeps no state")
    assert server.log.count("keeps no state") == 1
    assert "aotiserve_sequence" not in server.metrics()


def test_a_state_that_cannot_work_fails_the_load(tmp_path):
    def error(case, **state):
        return load_error(tmp_path, entry(case, state=state))

    assert 'there is no output "hh"; did you mean "h"?' in error(Listener, x="hh")
    assert 'output "y" is float32[' in error(Listener, x="y")
    assert "its own buffers" in error(Counter, input_0="output_0")


@pytest.mark.parametrize("transport", [triton, triton_http])
def test_a_triton_config_fills_in_controls_and_state(tmp_path, transport):
    (tmp_path / "sum/1").mkdir(parents=True)
    (tmp_path / "sum/initial_state").mkdir()
    shutil.copy(package(Controlled), tmp_path / "sum/1/model.pt2")
    (tmp_path / "sum/config.pbtxt").write_text(CONTROLLED)
    np.array([10, 20], "f4").tofile(tmp_path / "sum/initial_state/first")
    x = transport.InferInput("INPUT__0", [1, 2], "FP32").set_data_from_numpy(np.ones((1, 2), "f4"))
    with Server(tmp_path) as server:
        address = server.address if transport is triton else server.http_address
        with transport.InferenceServerClient(address) as client:

            def step(sequence=2**60 + 1, **flags):
                reply = client.infer("sum", [x], sequence_id=sequence, **flags)
                return [reply.as_numpy(f"OUTPUT__{i}")[0].tolist() for i in (0, 1)]

            assert step(sequence_start=True) == [[11, 21], [6, 0, 9, 2**60 + 1]]
            assert step(sequence_end=True) == [[12, 22], [5, 1, 9, 2**60 + 1]]
            with pytest.raises(triton.InferenceServerException, match="has ended"):
                step()
            with pytest.raises(triton.InferenceServerException, match="must be a whole number"):
                step("text", sequence_start=True)
        with server.model("sum").sequence() as own_step:
            assert own_step(np.ones((1, 2), "f4"))[0].tolist() == [[11, 21]]
        config = server.fetch("/v2/models/sum/config")[1]
        assert [tensor["name"] for tensor in config["input"]] == ["INPUT__0"]
        assert config["sequence_batching"]["max_sequence_idle_microseconds"] == 90_000_000
