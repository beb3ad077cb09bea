"""Deadlines, cancellation, priorities and queue limits, behind an instance that is kept busy."""

import grpc
import numpy as np
import pytest
import torch
import tritonclient.grpc as triton

from tests.e2e.harness import entry, refusal
from tests.models.basic import Mlp
from tests.models.lengths import Gated

pytestmark = pytest.mark.sanitized
Code = grpc.StatusCode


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
