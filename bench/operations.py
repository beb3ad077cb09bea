"""What a shadow costs the served version, and many models in room for few."""

import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from bench.load import memory_mb, spread
from bench.rig import CALLERS, CLIENT_CORE, SERVER_CORE, Rig, rig_from_arguments
from tests.e2e.harness import Server, entry, write_manifest
from tests.models import pretrained
from tests.models.basic import Mlp
from tests.models.case import eager, expected, package

MODELS, ROOM, REQUESTS = 200, 20, 3000


def total(server: Any, name: str, label: str = "") -> float:
    return sum(map(float, re.findall(rf"aotiserve_{name}{{.*{label}.*}} (\S+)", server.metrics())))


def shadow(rig: Rig, case: Any, seconds: float, rounds: int) -> None:
    """The shadow is the same package, and shares the server's one core."""
    workload = rig.workload("shadow", case, [eager(case).call(1) for _ in range(8)])
    os.sched_setaffinity(0, {SERVER_CORE})
    with (
        Server(write_manifest(rig.folder, entry(case))) as alone,
        Server(
            write_manifest(rig.folder, entry(case), entry(case, version=2, shadow=1))
        ) as shadowed,
    ):
        os.sched_setaffinity(0, {CLIENT_CORE})
        rate = rig.load(alone, workload, callers=CALLERS, seconds=3)["goodput"] / 2
        ratios = []
        for seed in range(rounds):
            before, after = (
                rig.load(server, workload, rate=rate, seconds=seconds, seed=seed)["p99"]
                for server in (alone, shadowed)
            )
            ratios.append(after / before)
        compared = total(shadowed, "shadow_requests_total", "same") / total(
            shadowed, "shadow_requests_total"
        )
    print(
        f"| {case.__name__} | {rate:.0f} a second | {spread(ratios)} | {compared:.1%} |", flush=True
    )


def zipf(rig: Rig) -> None:
    os.sched_setaffinity(0, {SERVER_CORE, CLIENT_CORE})
    names = [f"m{rank}" for rank in range(1, MODELS + 1)]
    asked = random.Random(0).choices(names, [1 / rank for rank in range(1, MODELS + 1)], k=REQUESTS)
    size = package(Mlp).stat().st_size
    models = [entry(Mlp, name=name, load="on_demand") for name in names]
    manifest = write_manifest(rig.folder, *models, server={"max_model_memory": ROOM * size})
    call = eager(Mlp).call(1)
    answer = expected(Mlp, call)

    def send(name: str) -> float:
        start = time.perf_counter()
        result = server.model(name)(*call.args)
        seconds = time.perf_counter() - start
        torch.testing.assert_close(result, answer, atol=1e-4, rtol=0)
        return seconds

    with Server(manifest, env={"AOTISERVE_CACHE": str(rig.folder / "cache")}) as server:
        send(names[0])  # It brings torch, which stays.
        base, peak = memory_mb(server.process.pid), 0.0
        with ThreadPoolExecutor(8) as pool:
            replies = [pool.submit(send, name) for name in asked]
            while not replies[-1].done():
                peak = max(peak, memory_mb(server.process.pid))
                time.sleep(0.05)
        p50, p99 = 1000 * np.percentile([reply.result() for reply in replies], [50, 99])
        print(f"\n{MODELS} models answered all {REQUESTS}: p50 {p50:.1f} ms, p99 {p99:.0f} ms")
        print(f"{total(server, 'model_evictions_total'):.0f} evictions")
        print(f"Memory grew by {peak - base:.1f} MB, for a budget of {ROOM * size / 1e6:.1f} MB")


def main() -> None:
    with rig_from_arguments(__doc__) as rig:
        print("| Model | Half load | p99 with a shadow ÷ without | Requests compared |")
        shadow(rig, Mlp, seconds=1.5, rounds=11)
        shadow(rig, pretrained.MiniLM, seconds=15, rounds=rig.rounds)
        zipf(rig)


if __name__ == "__main__":
    main()
