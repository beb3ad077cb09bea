"""Measures the batcher on a real server: overload, padding, and what a lone caller pays."""

import re
import statistics
from pathlib import Path
from typing import Any

from bench.rig import CALLERS, PADS, Rig, rig_from_arguments, spread, texts
from tests.e2e.harness import entry
from tests.models.basic import Mlp
from tests.models.case import eager
from tests.models.pretrained import MiniLM


def resident_mb(server: Any) -> float:
    """With its workers'."""
    statuses = (
        Path(f"/proc/{pid}/status").read_text() for pid in (server.process.pid, *server.workers())
    )
    return sum(int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) for status in statuses) / 1000


def overload(rig: Rig, workload: Path) -> None:
    print(
        "\n| Load | Deadline | In time, of capacity | Late, of all | Resident MB after each round |"
    )
    with rig.serving(entry(MiniLM, inputs=PADS)) as (server,):
        settings = [(times, deadline) for times in (2, 5) for deadline in (0.25, 1)]
        runs: dict[Any, list[tuple[float, float, float]]] = {key: [] for key in settings}
        capacities = []
        for seed in range(rig.rounds):
            for times, deadline in settings:
                capacity = rig.load(server, workload, callers=CALLERS, seconds=8)["goodput"]
                report = rig.load(
                    server, workload, rate=times * capacity, deadline=deadline, warm_up=2, seed=seed
                )
                late = report["outcomes"].get("late", 0) / sum(report["outcomes"].values())
                runs[times, deadline].append(
                    (report["goodput"] / capacity, late, resident_mb(server))
                )
                capacities.append(capacity)
    for (times, deadline), rows in runs.items():
        shares, lates, sizes = zip(*rows, strict=True)
        memory = ", ".join(f"{size:.0f}" for size in sizes)
        print(f"| {times}x | {deadline} s | {spread(shares)} | {max(lates):.1%} | {memory} |")
    print(f"Capacity: {spread(capacities, 0)} requests/s", flush=True)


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
        overload(rig, rig.workload("alike", MiniLM, alike))
        padding(rig, sentences)
        print("\n| Model | p50 with `off` | With batching, of that |")
        lone_caller(rig, Mlp, rows)
        lone_caller(rig, MiniLM, sentences, inputs=PADS)


if __name__ == "__main__":
    main()
