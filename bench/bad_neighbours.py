"""The callers that the soak test runs beside its good ones. Each misbehaves, and then leaves."""

import contextlib
import gzip
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from aotiserve._call import Call
from tests.e2e.raw_client import (
    INFER,
    REFLECTION,
    STREAM_INFER,
    RawClient,
    framed,
    http_post,
    silent_connections,
)

STAY_SECONDS = 3  # Long enough to count as stalled.


def encode(model: str, *args: Any) -> bytes:
    return bytes(Call(model, 0, (), 0, args, {}).request.SerializeToString())


def stall_uploads(server: Any) -> None:
    unfinished = framed(bytes(15_000_000))[:-1]
    with RawClient(server.address) as client:
        for _ in range(30):
            client.send(client.start(INFER), unfinished)
        time.sleep(STAY_SECONDS)


def leave_replies_unread(server: Any) -> None:
    eight_megabytes_back = encode("Widening", np.ones(2000, "f4"))
    with RawClient(server.address) as no_room, RawClient(server.address, 2**31 - 1) as no_reads:
        for client in (no_room, no_reads) * 75:
            client.call(eight_megabytes_back)
        time.sleep(STAY_SECONDS)


def stream_compressed_junk(server: Any) -> None:
    junk = framed(bytes(15_000_000), compress=True)
    with RawClient(server.address, window=0) as client:
        for _ in range(40):
            client.send(client.start(STREAM_INFER), junk)
        time.sleep(STAY_SECONDS)


def hold_calls_and_connections_open(server: Any) -> None:
    with (
        RawClient(server.address) as client,
        silent_connections(server.address, 300),
        silent_connections(server.metrics_url, 200),
    ):
        for _ in range(500):
            client.start(REFLECTION)
        time.sleep(STAY_SECONDS)


def send_wild_ids(server: Any) -> None:
    with RawClient(server.address) as client:
        for wild in range(100, 130):
            client.call(encode("Lookup", np.full((1, 32), wild)))
            time.sleep(STAY_SECONDS / 30)


def do_the_same_over_http(server: Any) -> None:
    x = {"name": "input_0", "datatype": "FP32", "shape": [2000], "data": [1] * 2000}
    large_reply = json.dumps({"inputs": [x], "parameters": {"binary_data_output": True}}).encode()
    junk = gzip.compress(bytes(15_000_000))
    requests = [
        http_post("/v2/models/Mlp/call", bytes(15_000_000))[:-1],
        http_post("/v2/models/Widening/infer", large_reply) * 3,
        http_post("/v2/models/Mlp/call", junk, Content_Encoding="gzip"),
        b"POST /v2/mod",
    ]
    with silent_connections(server.http_address, 300) as connections:
        for connection, request in zip(connections[-80:], requests * 20, strict=True):
            connection.sendall(request)
        time.sleep(STAY_SECONDS)


def misbehave(server: Any, turn: int) -> None:
    kinds: list[Callable[[Any], None]] = [
        stall_uploads,
        leave_replies_unread,
        stream_compressed_junk,
        hold_calls_and_connections_open,
        send_wild_ids,
        do_the_same_over_http,
    ]
    with contextlib.suppress(ConnectionError):  # The server may hang up on it.
        kinds[turn % len(kinds)](server)
