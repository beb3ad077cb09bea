"""Sends a server a long mix of good and bad traffic, and kills its worker now and then.

It fails on any wrong or missing reply to a good caller, if memory, threads or descriptors ever pass
the bounds in docs/limits.md, or if they grow after the warm-up.
"""

import argparse
import asyncio
import collections
import contextlib
import dataclasses
import os
import random
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from aotiserve._messages import message
from bench.bad_neighbours import encode, misbehave
from tests.e2e import steps
from tests.e2e.harness import PATIENCE, Server, entry, write_manifest
from tests.models.basic import Mlp
from tests.models.case import eager, expected
from tests.models.faults import Lookup
from tests.models.lengths import Widening

INFER = "/aotiserve.v1.Inference/Infer"
CALLERS = 64
ROUNDS = 10
WARM_UP_ROUNDS = 5
REST_SECONDS = 6  # The server gives freed memory back within this time.
MB = 1_000_000
LIMITS = {
    "max_queue_bytes": 64 * MB,
    "max_message_size": 16 * MB,
    "max_output_size": 16 * MB,
    "max_concurrent_streams": 2000,
    "max_connections": 200,
    "max_memory": 256 * MB,
}
INSTANCES = 7  # Of all the models and steps.
BULK_TEXTS = 500
InferResponse = message("InferResponse")
Code = grpc.StatusCode


@dataclasses.dataclass
class Exchange:
    request: bytes
    result: Any = None
    code: grpc.StatusCode = Code.OK


def good_exchange(case: Any, rows: int) -> Exchange:
    call = eager(case).call(rows)
    return Exchange(encode(case.__name__, *call.args), expected(case, call).numpy().ravel())


class Traffic:
    def __init__(self, server: Any) -> None:
        self.server = server
        self.random = random.Random(0)
        self.counts: collections.Counter[str] = collections.Counter()
        sizes = [1] * 150 + [2, 3] * 20 + [8] * 9 + [70]
        self.good = [good_exchange(case, rows) for case in (Mlp, Lookup) for rows in sizes]
        self.wild = Exchange(encode("Lookup", np.full((1, 32), 100)), code=Code.INVALID_ARGUMENT)
        lines = ("a bc def " * (1 + n // 3) + "g " * (n % 3) for n in range(30))
        self.embeddings = {line: np.asarray(steps.embedding_of(line)) for line in lines}
        self.bad = [
            Exchange(encode("Mlp", np.ones((1, 499), "f4")), code=Code.INVALID_ARGUMENT),
            Exchange(encode("Lookup", np.ones((1, 32), "i4")), code=Code.INVALID_ARGUMENT),
            Exchange(self.good[0].request[:-99], code=Code.INVALID_ARGUMENT),
            *(Exchange(encode(f"unknown {i}"), code=Code.NOT_FOUND) for i in range(3)),
        ]

    async def check(self, infer: Any, exchange: Exchange) -> None:
        try:
            data = InferResponse.FromString(await infer(exchange.request, timeout=PATIENCE))
        except grpc.aio.AioRpcError as error:
            if error.code() != exchange.code:
                raise
            self.counts[exchange.code.name] += 1
            return
        result = np.frombuffer(data.outputs[0].data, "f4")
        if exchange.code != Code.OK or not np.abs(result - exchange.result).max() < 1e-3:
            raise RuntimeError("a wrong reply")
        self.counts["OK"] += 1

    def embed_in_bulk(self) -> None:
        """Texts of mixed lengths, through a pipeline of two Python steps and a package."""
        texts = self.random.choices(list(self.embeddings), k=BULK_TEXTS)
        status, reply = self.server.fetch("/v1/embeddings", {"input": texts})
        if status != 200:
            raise RuntimeError(f"a bulk request failed: {reply}")
        got = [each["embedding"] for each in reply["data"]]
        if not np.allclose(got, [self.embeddings[text] for text in texts], atol=1e-3):
            raise RuntimeError("a wrong embedding")
        self.counts["bulk requests"] += 1

    async def cancel(self, infer: Any) -> None:
        call = infer(self.random.choice(self.good).request)
        await asyncio.sleep(self.random.uniform(0, 0.002))
        call.cancel()
        self.counts["cancelled"] += 1

    async def drop_connection(self) -> None:
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        async with grpc.aio.insecure_channel(self.server.address, own_connection) as channel:
            infer: Any = channel.unary_unary(INFER)
            calls = [infer(exchange.request) for exchange in self.random.sample(self.good, 8)]
            await calls[0]
        self.counts["dropped connections"] += 1

    async def round(self, requests: int) -> None:
        """Among them are one that crashes the worker, and one kill."""
        turns = iter(range(requests))

        async def caller(infer: Any) -> None:
            for turn in turns:
                chance = self.random.random()
                if turn == requests // 3:
                    self.server.kill_workers()
                    self.counts["kills"] += 1
                if turn == requests * 2 // 3:
                    await self.check(infer, self.wild)
                elif chance < 0.001:
                    await self.drop_connection()
                elif chance < 0.0015:
                    await asyncio.to_thread(self.embed_in_bulk)
                elif chance < 0.02:
                    await self.cancel(infer)
                else:
                    await self.check(
                        infer, self.random.choice(self.bad if chance < 0.07 else self.good)
                    )

        async with grpc.aio.insecure_channel(self.server.address) as channel:
            await asyncio.gather(*(caller(channel.unary_unary(INFER)) for _ in range(CALLERS)))


def usage(server: Any) -> list[int]:
    """Resident MB, threads and descriptors of the server and its worker together."""
    total = np.zeros(3, int)
    for pid in (server.process.pid, *server.workers()):
        with contextlib.suppress(OSError, ValueError):  # A worker may die meanwhile.
            status = Path(f"/proc/{pid}/status").read_text()
            resident, threads = map(int, re.findall(r"(?:VmRSS|Threads):\s+(\d+)", status))
            total += [resident * 1024 // MB, threads, len(list(Path(f"/proc/{pid}/fd").iterdir()))]
    return [int(figure) for figure in total]


def allowed_growth() -> list[int]:
    """What docs/limits.md lets callers add to each figure of `usage`."""
    _, message, output, calls, connections, memory = LIMITS.values()
    connections *= 2  # Of the gRPC port and of the HTTP port.
    network_threads = min(max(len(os.sched_getaffinity(0)), 2), 16)
    accounted = memory + output + 24_000 * (calls + connections)
    at_work = 3 * max(message, output) * (network_threads + INSTANCES)
    at_work += 12 * message * (network_threads // 2)
    small_ports, restart = 128, 8
    return [
        (accounted + at_work + connections * 200_000) // MB,
        INSTANCES * len(os.sched_getaffinity(0)),  # The pool's threads, with torch's helpers.
        connections + small_ports + restart,
    ]


async def soak(server: Any, requests: int) -> bool:
    traffic = Traffic(server)
    await traffic.round(10_000)  # Every model takes the memory of its runs.
    bounds = np.add(usage(server), allowed_growth())
    peak, history = np.zeros(3, int), []

    async def watch() -> None:
        while True:
            np.maximum(peak, await asyncio.to_thread(usage, server), out=peak)
            await asyncio.sleep(0.1)

    async def annoy(good_callers: asyncio.Task[None]) -> None:
        while not good_callers.done():
            turn = traffic.counts["bad neighbours"] = traffic.counts["bad neighbours"] + 1
            await asyncio.to_thread(misbehave, server, turn)

    watcher = asyncio.create_task(watch())
    for done in range(1, ROUNDS + 1):
        good_callers = asyncio.create_task(traffic.round(requests // ROUNDS))
        await asyncio.gather(good_callers, annoy(good_callers))
        for kind in ("transfer", "requests", "replies"):
            server.wait_for_metric(0, "held_bytes", kind=kind)
        await asyncio.sleep(REST_SECONDS)
        history.append(usage(server))
        print(f"round {done} of {ROUNDS}: [MB, threads, descriptors] = {history[-1]}", flush=True)
    watcher.cancel()
    print(dict(traffic.counts), "restarts:", server.metric("worker_restarts_total", Lookup))
    print(f"peak: {peak}, bounds: {bounds}")
    flat = np.median(history[-3:], axis=0) <= np.max(history[:WARM_UP_ROUNDS], axis=0) * 1.05
    return bool(np.all(flat) and np.all(peak <= bounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    requests = parser.parse_args().requests
    models = entry(Mlp), entry(Lookup, instances=2), entry(Widening), *steps.embedder()
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(write_manifest(Path(folder), *models, server=LIMITS)) as server,
    ):
        if not asyncio.run(soak(server, requests)):
            sys.exit("memory, threads or descriptors grew, or passed their bounds")


if __name__ == "__main__":
    main()
