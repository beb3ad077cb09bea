"""Sends a server a long mix of good and bad traffic, and kills its worker now and then.

It fails on any wrong or missing reply, or if memory, threads or descriptors grow after warm-up.
Threads alone may grow under load, if a rest ends them.
"""

import argparse
import asyncio
import collections
import dataclasses
import random
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from aotiserve._call import Call
from aotiserve._messages import message
from tests.e2e.harness import PATIENCE, Server, entry, write_manifest
from tests.models.basic import Mlp
from tests.models.case import eager, expected
from tests.models.faults import Lookup

INFER = "/aotiserve.v1.Inference/Infer"
CALLERS = 64
ROUNDS = 20
WARM_UP_ROUNDS = 10
# gRPC adds a thread whenever all of its own are busy, and ends one only after it has been idle.
REST_SECONDS = 60
InferResponse = message("InferResponse")
Code = grpc.StatusCode


@dataclasses.dataclass
class Exchange:
    request: bytes
    result: Any = None
    code: grpc.StatusCode = Code.OK


def encode(model: str, *args: Any) -> bytes:
    return bytes(Call(model, 0, (), 0, args, {}).request.SerializeToString())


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
        status = Path(f"/proc/{pid}/status").read_text()
        resident, threads = map(int, re.findall(r"(?:VmRSS|Threads):\s+(\d+)", status))
        total += [resident // 1000, threads, len(list(Path(f"/proc/{pid}/fd").iterdir()))]
    return [int(figure) for figure in total]


async def soak(server: Any, requests: int) -> bool:
    traffic = Traffic(server)
    history = []
    for done in range(1, ROUNDS + 1):
        await traffic.round(requests // ROUNDS)
        for case in (Mlp, Lookup):
            server.wait_for_metric(0, "requests_in_flight", case)
        history.append(usage(server))
        print(f"round {done} of {ROUNDS}: [MB, threads, descriptors] = {history[-1]}", flush=True)
    print(dict(traffic.counts), "restarts:", server.metric("worker_restarts_total", Lookup))
    await asyncio.sleep(REST_SECONDS)
    rested = usage(server)
    print(f"after {REST_SECONDS} s of rest: {rested}")
    limit = np.max(history[:WARM_UP_ROUNDS], axis=0) * 1.05
    memory_flat, _, descriptors_flat = np.median(history[-3:], axis=0) <= limit
    return bool(memory_flat and descriptors_flat and np.all(rested <= limit))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    requests = parser.parse_args().requests
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(write_manifest(Path(folder), entry(Mlp), entry(Lookup, instances=2))) as server,
    ):
        if not asyncio.run(soak(server, requests)):
            sys.exit("memory, threads or descriptors grew")


if __name__ == "__main__":
    main()
