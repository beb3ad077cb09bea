"""Measures the batcher on a real server: overload, padding, and what a lone caller pays."""

import itertools
import os
import statistics
from pathlib import Path
from typing import Any

from bench.compare.work import texts
from bench.load import memory_mb, spread
from bench.rig import CALLERS, CLIENT_CORE, PADS, Rig, rig_from_arguments
from tests.e2e.harness import entry
from tests.models.basic import Mlp
from tests.models.case import eager
from tests.models.pretrained import MiniLM

DEADLINE = 0.5


def overload(rig: Rig, workload: Path, *, own_core: bool) -> None:
    """With `own_core`, only the model's worker stays on the server's core."""
    runs: dict[int, list[tuple[float, float, float, float]]] = {2: [], 5: []}
    with rig.serving(entry(MiniLM, inputs=PADS)) as (server,):
        if own_core:
            for thread in Path(f"/proc/{server.process.pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), {CLIENT_CORE})
        for seed, times in itertools.product(range(rig.rounds), runs):
            capacity = rig.load(server, workload, callers=CALLERS, seconds=6)["goodput"]
            report = rig.load(
                server, workload, rate=times * capacity, deadline=DEADLINE, seconds=8, seed=seed
            )
            late = report["outcomes"].get("late", 0) / sum(report["outcomes"].values())
            runs[times].append(
                (capacity, report["goodput"] / capacity, late, memory_mb(server.process.pid))
            )
    for times, rows in runs.items():
        capacities, shares, lates, sizes = zip(*rows, strict=True)
        print(
            f"| {'its own' if own_core else 'shared with gRPC'} | {spread(capacities, 0)} | "
            f"{times}x | {spread(shares)} | {max(lates):.1%} | {spread(sizes, 0)} |",
            flush=True,
        )


def padding(rig: Rig, workload: Path) -> None:
    settings: dict[str, Any] = {
        "off": {"batching": "off"},
        "per shape": {},
        "padded": {"inputs": PADS},
    }
    print("\n| Callers | Batching | Requests/s | Of `off` |")
    with rig.serving(*(entry(MiniLM, **s) for s in settings.values())) as servers:
        for callers in (8, CALLERS):
            rounds = [
                [rig.load(s, workload, callers=callers, seconds=6)["goodput"] for s in servers]
                for _ in range(rig.rounds)
            ]
            for i, name in enumerate(settings):
                rates, ratios = [r[i] for r in rounds], [r[i] / r[0] for r in rounds]
                print(f"| {callers} | {name} | {spread(rates, 0)} | {spread(ratios)} |", flush=True)


def lone_caller(rig: Rig, case: Any, workload: Path, **settings: Any) -> None:
    with rig.serving(entry(case, batching="off"), entry(case, **settings)) as servers:
        rounds = [
            [rig.load(s, workload, callers=1, seconds=2, warm_up=0.5)["p50"] for s in servers]
            for _ in range(3 * rig.rounds)
        ]
    off = statistics.median(r[0] for r in rounds) * 1000
    print(
        f"| {case.__name__} | {off:.3f} ms | {spread([on / off for off, on in rounds])} |",
        flush=True,
    )


def main() -> None:
    with rig_from_arguments(__doc__) as rig:
        sentences = rig.workload("sentences", MiniLM, texts(200))
        rows = rig.workload("rows", Mlp, [eager(Mlp).call(1) for _ in range(50)])
        # Of one length, or else favouring short requests would pass for goodput.
        alike = texts(200, padding="max_length", truncation=True, max_length=32)
        print("\n| Model's core | Capacity | Load | In time, of capacity | Late | Resident MB |")
        for own_core in (True, False):
            overload(rig, rig.workload("alike", MiniLM, alike), own_core=own_core)
        padding(rig, sentences)
        print("\n| Model | p50 with `off` | With batching, of that |")
        lone_caller(rig, Mlp, rows)
        lone_caller(rig, MiniLM, sentences, inputs=PADS)


if __name__ == "__main__":
    main()
