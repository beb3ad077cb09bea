"""Each experiment yields records. What is compared takes turns within a round."""

import contextlib
import dataclasses
import random
import sys
import time
from collections.abc import Iterator
from typing import Any

from bench.compare.contenders import Contenders, Server
from bench.load import cpu_seconds, memory_mb

Record = dict[str, Any]
CALLERS = (1, 16, 64, 640)
LOADS = (0.1, 0.25, 0.5, 0.7, 0.85, 0.95)  # Of each server's own throughput at 64 callers.
TRITON = "Triton's Python backend"
PROTOCOLS = ("Infer", "ModelInfer", "http-binary", "http-json")  # The first is ours alone.
MANY_MODELS = 50
IDLE_SECONDS = 10


def start_servers(contenders: Contenders, stack: contextlib.ExitStack) -> dict[str, Server]:
    starts = {"aotiserve": contenders.aotiserve(), "Python": contenders.python()}
    if contenders.triton_wheel:
        starts[TRITON] = contenders.triton()
    return {name: stack.enter_context(start) for name, start in starts.items()}


def closed_loop(contenders: Contenders, rounds: int) -> Iterator[Record]:
    with contextlib.ExitStack() as stack:
        servers = start_servers(contenders, stack)
        ours = servers["aotiserve"]
        if contenders.work.name == "Mlp":
            servers["aotiserve, ModelInfer"] = ours.over("ModelInfer")
        servers["bare gRPC"] = stack.enter_context(contenders.bare())
        python_for_one = stack.enter_context(contenders.python(patience=0))
        in_process = stack.enter_context(contenders.in_process())
        for turn in range(rounds * contenders.work.repeats):
            for callers in CALLERS:
                key = {"round": turn, "callers": callers}
                for name, server in servers.items():
                    is_lone_python = name == "Python" and callers == 1
                    result = (python_for_one if is_lone_python else server).load(callers=callers)
                    if result["refused"]:
                        raise RuntimeError(f"{name} refused requests")
                    yield key | {"contender": name} | result
                    if server is ours:
                        floor = in_process.run(round(result["rows"]), callers)
                        yield key | {"contender": "in-process"} | floor


def http(contenders: Contenders, rounds: int) -> Iterator[Record]:
    """Each protocol of each server, at 64 callers."""
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(contenders.aotiserve(http=True))
        servers = {("aotiserve", protocol): ours.over(protocol) for protocol in PROTOCOLS}
        if contenders.triton_wheel:
            triton = stack.enter_context(contenders.triton(http=True))
            servers |= {(TRITON, protocol): triton.over(protocol) for protocol in PROTOCOLS[1:]}
        for server in servers.values():
            server.load(callers=64)  # To warm it up.
        for turn in range(rounds * contenders.work.repeats):
            for (name, protocol), server in servers.items():
                result = server.load(callers=64)
                if result["refused"]:
                    raise RuntimeError(f"{name} refused requests")
                yield {"round": turn, "contender": name, "protocol": protocol} | result


def open_loop(contenders: Contenders, rounds: int) -> Iterator[Record]:
    with contextlib.ExitStack() as stack:
        servers = start_servers(contenders, stack)
        capacity = {
            name: s.load(callers=64, seconds=2)["throughput"] for name, s in servers.items()
        }
        for turn in range(rounds):
            for share in LOADS:
                for name, server in servers.items():
                    rate = share * capacity[name]
                    result = server.load(rate=rate, seed=turn, warm_up=0.2, seconds=1.5)
                    yield {"round": turn, "load": share, "rate": rate, "contender": name} | result


def gpu(contenders: Contenders, rounds: int) -> Iterator[Record]:
    """With and without CUDA graphs, for a lone caller and for enough to fill every run."""
    work = contenders.work
    if work.device != "cuda":
        return
    with (
        contenders.aotiserve() as plain,
        contenders.aotiserve(cuda_graphs=True) as graphs,
        contenders.in_process() as in_process,
    ):
        # It says which graphs there are, or why there are none.
        print(graphs.log.read_text(), file=sys.stderr)
        for turn in range(rounds * work.repeats):
            for rows, callers in ((1, 1), (work.limit, 4 * work.limit)):
                key = {"round": turn, "lone": callers == 1}
                yield key | {"contender": "aotiserve"} | plain.load(callers=callers)
                yield key | {"contender": "graphs"} | graphs.load(callers=callers)
                yield key | {"contender": "in-process"} | in_process.run(rows, callers)


def idle_share(server: Server) -> float:
    before = cpu_seconds(server.pid)
    time.sleep(IDLE_SECONDS)
    return (cpu_seconds(server.pid) - before) / IDLE_SECONDS


def many_models(contenders: Contenders, rounds: int) -> Iterator[Record]:
    with contenders.aotiserve() as one, contenders.aotiserve(MANY_MODELS) as many:
        turns = [(1, one, 1), (MANY_MODELS, many, 1), (MANY_MODELS, many, MANY_MODELS)]
        for turn in range(2 * rounds * contenders.work.repeats):
            for loaded, server, called in random.Random(turn).sample(turns, len(turns)):
                result = server.load(called, callers=64)
                yield {"round": turn, "loaded": loaded, "called": called} | result
        for loaded, server, _ in turns[:2]:
            yield {"loaded": loaded, "idle": idle_share(server)}


def memory(contenders: Contenders, _rounds: int) -> Iterator[Record]:
    """After runs of single rows, so that activations do not hide the weights."""
    single = dataclasses.replace(contenders, work=dataclasses.replace(contenders.work, limit=1))
    with single.in_process() as in_process:
        yield {"contender": "in-process", "mb": memory_mb(in_process.process.pid)}
    for instances in (1, 4):
        with single.aotiserve(instances=instances) as server:
            server.load(callers=8, seconds=1)
            yield {"contender": "aotiserve", "instances": instances, "mb": memory_mb(server.pid)}
