"""Measures what bad requests cost the other callers, and what a worker process costs."""

import statistics
from pathlib import Path
from typing import Any

from bench.compare.work import texts
from bench.load import spread
from bench.rig import CALLERS, PADS, Rig, rig_from_arguments
from tests.e2e.harness import entry
from tests.models.basic import Mlp
from tests.models.case import eager
from tests.models.pretrained import MiniLM, tokenizer

REQUESTS = 2000


def wild_tokens(rig: Rig, clean: Path) -> None:
    calls = texts(200)
    calls[100][1]["input_ids"][0, 1] = 1_000_000
    wild = rig.workload("wild", MiniLM, calls)
    ranged = {"input_ids": {"range": [0, len(tokenizer(MiniLM.name)) - 1]}}
    print(
        "\n| Manifest | Clean, requests/s | 1 in 200 wild, of that | Restarts each | Restart, s |"
    )
    with rig.serving(entry(MiniLM), entry(MiniLM, inputs=ranged)) as servers:
        for name, server in zip(("name and path", "with `range`"), servers, strict=True):
            rates, ratios = [], []
            for _ in range(rig.rounds):
                without, among = (
                    rig.load(server, w, callers=CALLERS, requests=REQUESTS, warm_up=0, seconds=600)
                    for w in (clean, wild)
                )
                if among["outcomes"] != {"in_time": 1990, "rejected": 10}:
                    raise RuntimeError(f"bad replies: {among['outcomes']}")
                rates.append(without["goodput"])
                ratios.append(among["goodput"] / without["goodput"])
            restarts = server.metric("worker_restarts_total", MiniLM)
            seconds = server.metric("worker_restart_seconds_total", MiniLM) / max(restarts, 1)
            each = restarts / (10 * rig.rounds)
            print(
                f"| {name} | {spread(rates, 0)} | {spread(ratios)} | {each:.1f} | {seconds:.2f} |"
            )


def worker_cost(rig: Rig, sentences: Path, rows: Path) -> None:
    def compare(case: Any, workload: Path, settings: Any, **load: float) -> list[list[Any]]:
        entries = (entry(case, isolation=kind, **settings) for kind in ("none", "process"))
        with rig.serving(*entries) as servers:
            return [[rig.load(s, workload, **load) for s in servers] for _ in range(3 * rig.rounds)]

    rounds = compare(MiniLM, sentences, {"inputs": PADS}, callers=CALLERS, seconds=4)
    shares = [worker["goodput"] / inside["goodput"] for inside, worker in rounds]
    print(f"\nMiniLM's throughput in a worker, of that in the server: {spread(shares)}")

    rounds = compare(Mlp, rows, {}, callers=1, seconds=2, warm_up=0.5)
    added = [(worker["p50"] - inside["p50"]) * 1e6 for inside, worker in rounds]
    base = statistics.median(inside["p50"] for inside, _ in rounds) * 1e6
    print(f"A worker adds {spread(added, 0)} µs to a lone MLP request of {base:.0f} µs", flush=True)


def main() -> None:
    with rig_from_arguments(__doc__) as rig:
        sentences = rig.workload("sentences", MiniLM, texts(200))
        rows = rig.workload("rows", Mlp, [eager(Mlp).call(1) for _ in range(50)])
        worker_cost(rig, sentences, rows)
        wild_tokens(rig, sentences)


if __name__ == "__main__":
    main()
