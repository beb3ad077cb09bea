"""HTTP's connections: their reuse, their share of the limits, and clients that misbehave."""

import contextlib
import gzip
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.e2e.harness import Server, entry, memory_cap, wait_until, write_manifest
from tests.e2e.raw_client import http_head, http_post, read_response, silent_connections
from tests.e2e.test_neighbours import SMALL, assert_holds_nothing, dropped
from tests.models.basic import Mlp
from tests.models.lengths import Gated, Widening

MLP = "/v2/models/Mlp/call"
GATED = "/v2/models/Gated/call"
ROW = json.dumps([[[1] * 500]]).encode()
FOUR = [[[1, 2, 3, 4]]]


@contextlib.contextmanager
def connect(server):
    with silent_connections(server.http_address, 1) as (connection,):
        yield connection


def megabytes_back(count):
    x = {"name": "input_0", "datatype": "FP32", "shape": [250 * count], "data": [1] * 250 * count}
    body = {"inputs": [x], "parameters": {"binary_data_output": True}}
    return http_post("/v2/models/Widening/infer", json.dumps(body).encode())


@pytest.mark.sanitized
def test_one_connection_carries_pipelined_chunked_and_announced_requests(serve):
    server = serve(entry(Mlp))
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (ROW[:700], ROW[700:], b""))
    chunked = f"POST {MLP} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode() + chunks
    with connect(server) as connection:
        connection.sendall((http_post(MLP, ROW) + http_post(MLP, b"{") + chunked) * 30)
        replies = [read_response(connection) for _ in range(90)]
        assert [status for status, _ in replies] == [200, 400, 200] * 30
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in chunked:
            connection.sendall(bytes([byte]))
        assert read_response(connection) == replies[0]

        connection.sendall(http_head(MLP, len(ROW), Expect="100-continue", Connection="close"))
        assert read_response(connection) == (100, b"")
        connection.sendall(ROW)
        assert read_response(connection) == replies[0]
        assert connection.recv(1) == b""
    assert server.metric("http_responses_total", status=400) == 30
    assert_holds_nothing(server)


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (http_head(MLP, 8_000_001, Expect="100-continue"), 413),
        (http_post(MLP, bytes(8_000_001)), 413),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffffff\r\n", 413),
        (http_head(MLP, 1, Long="x" * 17_000), 431),
        (b"GET /" + bytes(b"x" * 100_000), 431),
        (http_head(MLP, 1, Transfer_Encoding="chunked"), 400),
        (http_head(MLP, 1, Transfer_Encoding="gzip"), 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_request_past_a_limit_is_refused_at_its_head(small, request_bytes, status):
    with connect(small) as connection:
        connection.sendall(request_bytes)
        got, body = read_response(connection)
    assert (got, list(json.loads(body))) == (status, ["error"])
    assert_holds_nothing(small)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Server(write_manifest(tmp_path_factory.mktemp("small"), entry(Mlp), server=SMALL)) as up:
        yield up


def test_small_json_cannot_become_large_tensors(small):
    body = (
        b'{"inputs": [{"name": "a", "datatype": "INT64", "data": [' + b"0," * 3_000_000 + b"0]}]}"
    )
    status, reply = small.fetch("/v2/models/Mlp/infer", body)
    assert (status, "as tensors" in reply["error"]) == (413, True)


@pytest.mark.sanitized
def test_both_transports_share_a_queue_its_limit_and_its_batches(busy):
    held = busy(max_queue=3)
    over_grpc = held.send()
    with ThreadPoolExecutor(2) as pool:
        over_http = [pool.submit(held.server.fetch, GATED, FOUR) for _ in range(2)]
        held.wait_for(3, "queue_depth")
        assert held.server.fetch(GATED, FOUR)[0] == 429
        held.release()
    assert [reply.result() for reply in over_http] == [(200, FOUR[0])] * 2
    over_grpc.result()
    assert held.server.metric("batch_size_count", Gated) == 2


@pytest.mark.sanitized
def test_a_closed_connection_and_a_timeout_take_a_request_out_of_the_queue(busy):
    held = busy()
    with connect(held.server) as connection:
        connection.sendall(http_post(GATED, json.dumps(FOUR).encode()))
        held.wait_for(1, "queue_depth")
    held.wait_for(1, "refusals_total", reason="cancelled")
    assert held.server.fetch(GATED + "?timeout=1000", FOUR)[0] == 504
    assert held.rows_run() == 1


@pytest.mark.sanitized
def test_a_drain_answers_what_it_has_accepted_and_refuses_the_rest(busy):
    held = busy()
    server = held.server
    with connect(server) as waiting, connect(server) as late, connect(server):
        waiting.sendall(http_post(GATED, json.dumps(FOUR).encode()))
        held.wait_for(1, "queue_depth")
        server.process.send_signal(signal.SIGTERM)
        held.wait_for(0, "model_ready")
        late.sendall(http_post(GATED, json.dumps(FOUR).encode()))
        assert read_response(late)[0] == 503
        held.release()
        assert read_response(waiting) == (200, b"[[1,2,3,4]]\n")
        assert waiting.recv(1) == b""
        assert server.process.wait() == 0


def test_an_old_connection_is_closed_after_its_next_response(serve):
    with connect(serve(entry(Mlp), server={"max_connection_age": "1us"})) as connection:
        connection.sendall(http_post(MLP, ROW))
        assert read_response(connection)[0] == 200
        assert connection.recv(1) == b""


@pytest.mark.sanitized
def test_stalled_uploads_give_way_to_either_transport(serve):
    server = serve(entry(Mlp), server=SMALL)
    large = json.dumps([[[1] * 500] * 2500]).encode().ljust(7_700_000)
    with silent_connections(server.http_address, 12) as connections:
        for connection in connections:
            connection.sendall(http_post(MLP, large)[:-1])
        held, most = (server.metric(f"held_bytes{x}", kind="transfer") for x in ("", "_limit"))
        assert most - 7_800_000 < held <= most
        server.assert_matches_eager(Mlp)
        wait_until(lambda: server.fetch(MLP, large)[0] == 200)
        assert dropped(server, "stalled") > 0
        assert read_response(connections[-1])[0] == 429
    assert_holds_nothing(server)


@pytest.mark.sanitized
def test_whatever_stalls_is_dropped_at_the_stall_timeout(serve):
    server = serve(entry(Widening), server={"stall_timeout": "1s"})
    with silent_connections(server.http_address, 4) as (idle, head, body, unread):
        idle.sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
        assert read_response(idle)[0] == 200
        head.sendall(b"POST /v2/mod")
        body.sendall(megabytes_back(1)[:-1])
        unread.sendall(megabytes_back(30))
        assert head.recv(1) == b""
        assert read_response(body)[0] == 408
        server.wait_for_metric(2, "dropped_calls_total", reason="timed_out")
        assert_holds_nothing(server)
        idle.sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
        assert read_response(idle)[0] == 200


def test_replies_that_are_not_read_take_bounded_memory(serve):
    server = serve(entry(Widening), server=SMALL)
    with memory_cap(server, 200), silent_connections(server.http_address, 60) as connections:
        for connection in connections:
            connection.sendall(megabytes_back(7) * 3)
        wait_until(lambda: server.metric("requests_awaiting_room") > 30)
        server.assert_matches_eager(Widening, rows=(1,))
        assert server.fetch("/v2/models/Widening/call", [torch.ones(1).tolist()])[0] == 200
    assert_holds_nothing(server)


def test_a_long_sequence_id_is_not_kept(busy):
    held = busy()
    x = {"name": "input_0", "datatype": "FP32", "shape": [1, 4], "data": FOUR[0]}
    body = json.dumps({"inputs": [x], "parameters": {"sequence_id": "x" * 20_000_000}})
    request = http_post(
        "/v2/models/Gated/infer", gzip.compress(body.encode()), Content_Encoding="gzip"
    )
    with memory_cap(held.server, 300), silent_connections(held.server.http_address, 20) as clients:
        for client in clients:
            client.sendall(request)
        held.wait_for(20, "queue_depth")


def test_open_connections_take_no_threads(serve):
    server = serve(entry(Mlp))
    before = server.usage("Threads")
    with silent_connections(server.http_address, 300) as connections:
        for connection in connections:
            connection.sendall(http_post(MLP, ROW)[:-1])
        server.wait_for_metric(300, "http_connections")
        assert server.usage("Threads") <= before
