"""Deadlines, cancellation, priorities and queue limits, behind an instance that is kept busy."""

import contextlib
import os

import grpc
import numpy as np
import pytest
import torch
import tritonclient.grpc as triton

from aotiserve._call import Call
from aotiserve._messages import method
from tests.e2e.harness import entry, refusal
from tests.models.basic import Mlp
from tests.models.case import operator_library
from tests.models.lengths import Gated

pytestmark = pytest.mark.sanitized
Code = grpc.StatusCode


class Busy:
    """A server whose one instance of Gated is running, and stays so until `release`."""

    def __init__(self, server, channel, gate):
        self.server, self._gate = server, gate
        self._infer = method(channel, "Infer")
        self._first = self.block()
        self.hold()

    def send(self, rows=1, value=0.0, priority=0, timeout=None):
        call = Call("Gated", 0, (), priority, [torch.full((rows, 4), value)], {})
        return self._infer.future(call.request, timeout=timeout)

    def block(self, priority=0):
        return self.send(value=42.0, priority=priority)

    def hold(self):
        """Returns once a blocking request is at the gate."""
        self._open = self._gate.open("w")

    def release(self):
        self._open.close()

    def wait_for(self, value, name, **labels):
        self.server.wait_for_metric(value, name, Gated, **labels)

    def rows_run(self):
        self.release()
        self.wait_for(0, "requests_in_flight")
        return self.server.metric("batch_size_sum", Gated)


@pytest.fixture
def busy(serve, tmp_path):
    def start(*others, **batching):
        os.mkfifo(gate := tmp_path / "gate")
        gated = entry(Gated, op_libraries=[operator_library("gate.cc")], batching=batching)
        server = serve(gated, *others, env={"GATE": str(gate)})
        held = Busy(server, stack.enter_context(grpc.insecure_channel(server.address)), gate)
        stack.callback(held.release)
        return held

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("limit", "reason"),
    [({"max_queue": 5}, "queue_full"), ({"max_queue_bytes": 80}, "queue_bytes")],
)
def test_the_queue_holds_exactly_its_limit(busy, limit, reason):
    held = busy(**limit)
    replies = [held.send() for _ in range(40)]
    held.wait_for(35, "refusals_total", reason=reason)
    for name, value in {
        "queue_depth": 5,
        "queue_bytes": 80,
        "requests_in_flight": 6,
        "busy_instances": 1,
        "instances": 1,
    }.items():
        held.wait_for(value, name)
    assert held.rows_run() == 6
    codes = [reply.code() for reply in replies]
    assert (codes.count(Code.OK), codes.count(Code.RESOURCE_EXHAUSTED)) == (5, 35)


def test_a_cancelled_request_leaves_the_queue_and_never_runs(busy):
    held = busy()
    reply = held.send()
    held.wait_for(1, "queue_depth")
    reply.cancel()
    held.wait_for(0, "queue_depth")
    held.wait_for(1, "requests_total", code="CANCELLED")
    assert held.rows_run() == 1


def test_an_expired_request_leaves_the_queue_and_never_runs(busy):
    held = busy()
    assert held.send(timeout=0.5).code() == Code.DEADLINE_EXCEEDED
    held.wait_for(0, "queue_depth")
    assert held.rows_run() == 1


def test_an_urgent_request_overtakes(busy):
    held = busy(max_batch_size=1)
    earlier = held.block()
    held.wait_for(1, "queue_depth")
    urgent = held.send(priority=1)
    held.wait_for(2, "queue_depth")
    held.release()
    assert urgent.code() == Code.OK
    assert not earlier.done()
    held.hold()


def test_triton_s_priority_and_timeout(busy):
    held = busy(max_batch_size=1)
    x = triton.InferInput("input_0", [1, 4], "FP32").set_data_from_numpy(np.zeros((1, 4), "f4"))
    with triton.InferenceServerClient(held.server.address) as client:
        with pytest.raises(triton.InferenceServerException, match="time ran out in the queue"):
            client.infer("Gated", [x], timeout=1000)

        earlier = held.block()
        held.wait_for(1, "queue_depth")
        client.async_infer("Gated", [x], lambda result, error: None, priority=1)
        held.wait_for(2, "queue_depth")
        held.release()
        held.wait_for(2, "requests_total", code="OK")
        assert not earlier.done()
        held.hold()


def test_a_busy_model_holds_up_no_other(busy):
    held = busy(entry(Mlp), max_queue=1)
    waiting = held.send()
    held.wait_for(1, "queue_depth")
    assert refusal(held.server.model(Gated), torch.ones(1, 4)).startswith("RESOURCE_EXHAUSTED")
    held.server.assert_matches_eager(Mlp)
    assert not waiting.done()


def test_the_delay_gives_way_to_a_deadline(serve):
    model = serve(entry(Mlp, batching={"max_delay": "1h"})).client.model("Mlp", timeout=4)
    assert model(torch.ones(1, 500)).shape == (1, 128)
