"""A caller that stalls, stops reading or floods costs the others nothing."""

import contextlib
import resource
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import torch
from tritonclient.grpc import service_pb2

from aotiserve._call import Call
from aotiserve._messages import method
from tests.e2e.harness import PATIENCE, entry, memory_cap, refusal, traffic, wait_until
from tests.e2e.raw_client import (
    INFER,
    REFLECTION,
    STREAM_INFER,
    RawClient,
    framed,
    silent_connections,
)
from tests.models.basic import Mlp
from tests.models.case import eager
from tests.models.faults import Lookup, TwoTables
from tests.models.lengths import Gated, Outer, Widening

SMALL = {
    "max_queue_bytes": "16MB",
    "max_message_size": "8MB",
    "max_output_size": "8MB",
    "max_concurrent_streams": 1000,
}
DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED = 4, 8
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]


def request(case, x):
    return Call(case.__name__, 0, (), 0, [x], {}).request


def megabytes_back(count):
    return request(Widening, torch.ones(250 * count)).SerializeToString()


def dropped(server, reason):
    return server.metric("dropped_calls_total", reason=reason)


def assert_holds_nothing(server):
    for kind in ("transfer", "requests", "replies"):
        server.wait_for_metric(0, "held_bytes", kind=kind)


@pytest.mark.sanitized
@pytest.mark.parametrize("connections", [1, 12])
def test_stalled_uploads_give_way_even_to_a_request_as_large(serve, connections):
    server = serve(entry(Mlp), server=SMALL)
    model, large = server.model(Mlp), eager(Mlp).call(3900)

    def is_served():
        with contextlib.suppress(Exception):
            return model(*large.args) is not None

    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(RawClient(server.address)) for _ in range(connections)]
        for client in clients * (12 // connections):
            client.send(client.start(INFER), framed(bytes(7_700_000))[:-1])
        held, most = (server.metric(f"held_bytes{x}", kind="transfer") for x in ("", "_limit"))
        assert most - 7_800_000 < held <= most
        server.assert_matches_eager(Mlp)
        wait_until(is_served)
        assert dropped(server, "no_room") > 0
        assert dropped(server, "stalled") + dropped(server, "over_share") > 0
    assert_holds_nothing(server)


@pytest.mark.sanitized
def test_a_stall_ends_its_own_call_and_no_other_on_the_connection(serve):
    server = serve(entry(Widening), server={"stall_timeout": "1s"})
    with RawClient(server.address) as client:
        idle_stream, silent, unfinished = map(client.start, (STREAM_INFER, INFER, INFER))
        client.send(unfinished, framed(bytes(100_000))[:-1])
        unread = client.call(megabytes_back(1))
        for call, text in ((silent, "arrived"), (unfinished, "arrived"), (unread, "was read")):
            code, message = client.why_ended(call)
            assert code == DEADLINE_EXCEEDED
            assert f"{text} for the stall_timeout of 1s" in message
        assert idle_stream not in client.ended
        server.wait_for_metric(0, "held_bytes", kind="replies")


@pytest.mark.parametrize("connections", [1, 10])
@pytest.mark.parametrize("window", [65535, 2**31 - 1], ids=["no room", "socket not read"])
def test_replies_that_are_not_read_take_bounded_memory(serve, connections, window):
    server = serve(entry(Widening), server=SMALL)
    with contextlib.ExitStack() as stack:
        stack.enter_context(memory_cap(server, 200))
        for _ in range(connections):
            client = stack.enter_context(RawClient(server.address, window))
            for _ in range(100 // connections):
                client.call(megabytes_back(7))
        wait_until(lambda: server.metric("requests_awaiting_room") > 50)
        server.assert_matches_eager(Widening, rows=(1, 1000))
    assert_holds_nothing(server)


@pytest.mark.sanitized
def test_a_caller_who_reads_is_made_to_wait_and_never_refused_for_its_replies(serve):
    server = serve(entry(Widening), server=SMALL)
    with grpc.insecure_channel(server.address, OWN_CONNECTION) as channel:
        large = request(Widening, torch.ones(1000))
        replies = [method(channel, "Infer").future(large, timeout=PATIENCE) for _ in range(30)]
        assert [len(reply.result().outputs[0].data) for reply in replies] == [4_000_000] * 30


def test_refused_compressed_requests_are_not_kept(serve):
    server = serve(entry(Mlp), server=SMALL)
    refused = service_pb2.ModelInferRequest(model_name="Mlp", raw_input_contents=[bytes(7_000_000)])
    bomb = framed(refused.SerializeToString(), compress=True)
    with RawClient(server.address, window=0) as client, memory_cap(server, 200):
        for _ in range(100):
            client.send(client.start(STREAM_INFER), bomb)
        server.wait_for_metric(100, "requests_total", Mlp, code="INVALID_ARGUMENT")
        server.assert_matches_eager(Mlp)


def test_a_request_that_is_too_large_is_refused_at_its_first_bytes(serve):
    server = serve(entry(Mlp), server=SMALL)
    with RawClient(server.address) as client:
        client.send(call := client.start(INFER), framed(bytes(8_000_001))[:10])
        assert client.why_ended(call)[0] == RESOURCE_EXHAUSTED
    for _ in range(5):  # Its other bytes must not use up the connection's window.
        assert "max_message_size of 8000000" in refusal(server.model(Mlp), torch.ones(5000, 500))
    server.assert_matches_eager(Mlp)


def test_one_connection_cannot_fill_a_queue_against_another(busy):
    held = busy(max_queue=4)
    flood = [held.send() for _ in range(4)]
    held.wait_for(4, "queue_depth")
    with grpc.insecure_channel(held.server.address, OWN_CONNECTION) as channel:
        other = method(channel, "Infer").future(request(Gated, torch.ones(1, 4)))
        held.wait_for(1, "refusals_total", reason="queue_full")
        held.release()
        assert other.code() == grpc.StatusCode.OK
    assert sorted(reply.code().name for reply in flood) == ["OK"] * 3 + ["RESOURCE_EXHAUSTED"]


@pytest.mark.sanitized
def test_a_caller_who_keeps_crashing_a_model_waits_while_others_are_served(serve):
    server = serve(entry(Lookup))
    model, wild = server.model(Lookup), torch.full((1, 32), 1000)
    with ThreadPoolExecutor(2) as pool:
        with traffic(lambda: server.assert_matches_eager(Lookup, rows=(1,)), callers=2):
            assert "index out of bounds" in refusal(model, wild)
            errors = [pool.submit(refusal, model, wild - i) for i in (1, 2)]
            wait_until(lambda: server.metric("queue_suspects", Lookup) > 0)
        assert all("index out of bounds" in error.result() for error in errors)
    assert server.metric("retries_total", Lookup) <= 2  # They never shared a batch again.


def test_a_valid_request_that_resembles_a_crash_is_answered(serve):
    server = serve(entry(TwoTables))
    words, kinds = eager(TwoTables).call(1).args
    assert "index out of bounds" in refusal(server.model(TwoTables), words, kinds + 2)
    assert server.metric("worker_crashes_total", TwoTables) == 1
    server.assert_matches_eager(TwoTables, rows=(1, 2, 3) * 5)


def test_open_calls_take_no_threads(serve):
    server = serve(entry(Mlp))
    before = server.usage("Threads")
    with RawClient(server.address) as client:
        for _ in range(300):
            client.start(REFLECTION)
        client.send(last := client.start(INFER), b"\0\xff\xff\xff\xff")
        client.why_ended(last)
        assert server.usage("Threads") <= before


@pytest.mark.sanitized
def test_idle_connections_leave_room_for_callers_scrapes_and_a_restart(serve):
    server = serve(entry(Lookup))
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    with (
        silent_connections(server.address, 200),
        silent_connections(server.http_address, 200),
        silent_connections(server.metrics_url, 200),
    ):
        wait_until(lambda: "is at its limit of connections (38)" in server.log)
        server.kill_workers()
        server.assert_matches_eager(Lookup)
        assert server.metric("connections") <= 38


def test_a_connection_that_says_nothing_is_closed(serve):
    server = serve(entry(Mlp), server={"stall_timeout": "1s"})
    for address in (server.address, server.http_address, server.metrics_url):
        with silent_connections(address, 1) as (connection,):
            assert len(connection.makefile("rb").read()) < 1000  # It returns at the close.


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_the_memory_of_a_large_request_is_given_back(serve, isolation):
    server = serve(entry(Outer, isolation=isolation))
    before = server.usage("RssAnon") + server.usage("RssShmem")
    assert server.model(Outer)(torch.ones(8000)).shape == (8000, 8000)
    wait_until(lambda: server.usage("RssAnon") + server.usage("RssShmem") < before + 150_000)
    server.assert_matches_eager(Outer)
