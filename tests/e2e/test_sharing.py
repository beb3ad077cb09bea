"""Who counts as one caller, and how callers share a queue and the memory."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import grpc
import pytest
import torch

from aotiserve._call import Call
from aotiserve._messages import method
from tests.e2e.harness import PATIENCE, entry, memory_cap, refusal
from tests.e2e.steps import step, tensor
from tests.models.basic import Mlp
from tests.models.lengths import Widening

ROW = {"input_0": [[0.0] * 4]}


def post(server, model, body, source="127.0.0.1", **headers):
    """On a connection of its own."""
    host, port = server.http_address.split(":")
    with contextlib.closing(HTTPConnection(host, int(port), PATIENCE, (source, 0))) as connection:
        connection.request("POST", f"/v2/models/{model}/call", json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read())


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("settings", "flood", "guest", "are_two"),
    [
        ({}, {}, {"source": "127.0.0.2"}, True),
        ({}, {}, {"tenant": "b", "authorization": "Bearer b"}, False),
        ({"caller_header": "Tenant"}, {"tenant": "a"}, {"tenant": "b"}, True),
        (
            {"caller_header": "tenant"},
            {"tenant": "a"},
            {"tenant": "a", "source": "127.0.0.2"},
            False,
        ),
        (
            {"api_key_file": "keys"},
            {"authorization": "Bearer a"},
            {"authorization": "Bearer b"},
            True,
        ),
    ],
    ids=["address", "unnamed header", "header", "one tenant", "key"],
)
def test_a_full_queue_has_room_for_another_caller_alone(
    busy, tmp_path, settings, flood, guest, are_two
):
    (tmp_path / "keys").write_text("a\nb\nholder\n")
    held = busy(server=settings, metadata=[("authorization", "Bearer holder")], max_queue=4)
    with ThreadPoolExecutor(5) as pool:
        flooding = [pool.submit(post, held.server, "Gated", ROW, **flood) for _ in range(4)]
        held.wait_for(4, "queue_depth")
        other = pool.submit(post, held.server, "Gated", ROW, **guest)
        held.wait_for(1, "refusals_total", reason="queue_full")
        held.release()
    assert other.result()[0] == (200 if are_two else 429)
    assert [reply.result()[0] for reply in flooding].count(429) == are_two


def test_the_header_tells_callers_apart_on_one_grpc_connection(busy):
    held = busy(server={"caller_header": "tenant"}, max_queue=4)
    flood = [held.send() for _ in range(4)]
    held.wait_for(4, "queue_depth")
    other = held.send(metadata=[("tenant", "other")])
    held.wait_for(1, "refusals_total", reason="queue_full")
    held.release()
    assert other.code() == grpc.StatusCode.OK
    assert sorted(reply.code().name for reply in flood) == ["OK"] * 3 + ["RESOURCE_EXHAUSTED"]


@pytest.mark.sanitized
def test_tensors_between_steps_draw_on_the_budget_and_small_requests_wait(serve):
    one, wide = tensor("float32", 1), tensor("float32", -1)
    server = serve(
        step("inflate", {"x": one}, {"wide": wide}),
        step("deflate", {"wide": tensor("float32", "n")}, {"y": wide}),
        {"name": "whole", "steps": ["inflate", "deflate"]},
        server={"max_memory": "64MiB"},
    )
    with ThreadPoolExecutor(40) as pool:
        replies = [pool.submit(post, server, "whole", {"x": [n]}) for n in range(40)]
        held, waiting = [], []
        while not all(reply.done() for reply in replies):
            held.append(server.metric("held_bytes", kind="replies"))
            waiting.append(server.metric("requests_awaiting_room"))
    assert [reply.result() for reply in replies] == [(200, {"y": [n]}) for n in range(40)]
    assert 8 << 20 <= max(held) <= 64 << 20
    assert max(waiting) > 0
    server.wait_for_metric(0, "held_bytes", kind="replies")


def test_uploads_past_the_budget_are_refused_and_small_requests_are_not(serve):
    server = serve(entry(Mlp), server={"max_memory": "100MB"})
    large = Call("Mlp", 0, (), 0, [torch.ones(5000, 500)], {}).request
    with grpc.insecure_channel(server.address) as channel, memory_cap(server, 250):
        replies = [method(channel, "Infer").future(large, timeout=PATIENCE) for _ in range(50)]
        server.assert_matches_eager(Mlp)
        refused = [reply.details() for reply in replies if reply.exception()]
    assert 0 < len(refused) < 50
    assert all("max_memory of 100000000; retry later" in why for why in refused)


def test_what_could_never_fit_is_told_so(serve):
    server = serve(entry(Mlp), entry(Widening), server={"max_memory": "10MB"})
    for case, x in ((Mlp, torch.ones(3000, 500)), (Widening, torch.ones(1500))):
        assert "over half of the server's max_memory" in refusal(server.model(case), x)


def test_the_budget_defaults_to_part_of_the_free_memory(serve):
    server = serve(entry(Mlp))
    total = server.metric("device_memory_total_bytes", device="cpu")
    assert 64 << 20 <= server.metric("max_memory_bytes") < total * 2 / 3
