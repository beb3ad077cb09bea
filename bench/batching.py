"""Measures the batcher on a real server: overload, padding, and what a lone caller pays.

The server has one core and the load generator another. Settings take turns within each round, and
every reply is compared with eager PyTorch.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.proto import serialize_length_prefixed
from torch.utils import _pytree as pytree

from aotiserve._call import Call
from aotiserve._messages import message
from tests.e2e.harness import Server, entry, write_manifest
from tests.models.basic import Mlp
from tests.models.case import eager, expected
from tests.models.pretrained import SENTENCES, MiniLM, tokenizer

SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
PADS = {"input_ids": {"pad": 0}, "attention_mask": {"pad": 0}}
CALLERS = 64


def texts(count: int) -> list[Any]:
    """Calls with one to six sentences each, which is 4 to about 60 tokens."""
    rng = random.Random(0)
    drawn = (" ".join(rng.choices(SENTENCES, k=rng.randint(1, 6))) for _ in range(count))
    tokenize = tokenizer(MiniLM.name)
    return [((), dict(tokenize(text, return_token_type_ids=False, return_tensors="pt"))) for text in drawn]


def write_workload(path: Path, case: Any, calls: Sequence[Any]) -> Path:
    with path.open("wb") as file:
        for args, kwargs in calls:
            results = pytree.tree_leaves(expected(case, (args, kwargs)))
            reply = message("InferResponse")(outputs=Call("", 0, (), 0, results, {}).request.inputs)
            for part in (Call(case.__name__, 0, (), 0, args, kwargs).request, reply):
                serialize_length_prefixed(part, file)  # type: ignore[arg-type]
    return path


def spread(values: Sequence[float], digits: int = 2) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def resident_mb(server: Any) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1000


@dataclasses.dataclass
class Bench:
    generator: Path
    folder: Path
    rounds: int

    @contextlib.contextmanager
    def serving(self, *entries: Any) -> Iterator[list[Any]]:
        """A server for each entry. Children take their core from this process."""
        with contextlib.ExitStack() as stack:
            os.sched_setaffinity(0, {SERVER_CORE})
            servers = [stack.enter_context(Server(write_manifest(self.folder, e))) for e in entries]
            os.sched_setaffinity(0, {CLIENT_CORE})
            yield servers

    def load(self, server: Any, workload: Path, **options: float) -> Any:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        report = json.loads(subprocess.check_output([self.generator, server.address, workload, *flags]))
        if report["outcomes"].keys() & {"wrong", "failed"}:
            raise RuntimeError(f"bad replies: {report['outcomes']}")
        return report

    def overload(self, workload: Path) -> None:
        print("\n| Load | Deadline | In time, of capacity | Late, of all | Resident MB after each round |")
        with self.serving(entry(MiniLM, inputs=PADS)) as (server,):
            settings = [(times, deadline) for times in (2, 5) for deadline in (0.25, 1)]
            runs: dict[Any, list[tuple[float, float, float]]] = {key: [] for key in settings}
            capacities = []
            for seed in range(self.rounds):
                for times, deadline in settings:
                    capacity = self.load(server, workload, callers=CALLERS, seconds=8)["goodput"]
                    report = self.load(server, workload, rate=times * capacity, deadline=deadline, warm_up=2, seed=seed)
                    late = report["outcomes"].get("late", 0) / sum(report["outcomes"].values())
                    runs[times, deadline].append((report["goodput"] / capacity, late, resident_mb(server)))
                    capacities.append(capacity)
        for (times, deadline), rows in runs.items():
            shares, lates, sizes = zip(*rows, strict=True)
            memory = ", ".join(f"{size:.0f}" for size in sizes)
            print(f"| {times}x | {deadline} s | {spread(shares)} | {max(lates):.1%} | {memory} |")
        print(f"Capacity: {spread(capacities, 0)} requests/s", flush=True)

    def padding(self, workload: Path) -> None:
        settings: dict[str, Any] = {"off": {"batching": "off"}, "per shape": {}, "padded": {"inputs": PADS}}
        print("\n| Callers | Batching | Requests/s | Of `off` |")
        with self.serving(*(entry(MiniLM, **s) for s in settings.values())) as servers:
            for callers in (8, CALLERS):
                rounds = [
                    [self.load(s, workload, callers=callers, seconds=6)["goodput"] for s in servers]
                    for _ in range(self.rounds)
                ]
                for i, name in enumerate(settings):
                    rates, ratios = [r[i] for r in rounds], [r[i] / r[0] for r in rounds]
                    print(f"| {callers} | {name} | {spread(rates, 0)} | {spread(ratios)} |", flush=True)

    def lone_caller(self, case: Any, workload: Path, **settings: Any) -> None:
        with self.serving(entry(case, batching="off"), entry(case, **settings)) as servers:
            rounds = [
                [self.load(s, workload, callers=1, seconds=2, warm_up=0.5)["p50"] for s in servers]
                for _ in range(3 * self.rounds)
            ]
        off = statistics.median(r[0] for r in rounds) * 1000
        print(f"| {case.__name__} | {off:.3f} ms | {spread([on / off for off, on in rounds])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generator", type=Path, help="the load_generator binary")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(options.generator, Path(name), options.rounds)
        sentences = write_workload(bench.folder / "sentences", MiniLM, texts(200))
        rows = write_workload(bench.folder / "rows", Mlp, [eager(Mlp).call(1) for _ in range(50)])
        bench.overload(sentences)
        bench.padding(sentences)
        print("\n| Model | p50 with `off` | With batching, of that |")
        bench.lone_caller(Mlp, rows)
        bench.lone_caller(MiniLM, sentences, inputs=PADS)


if __name__ == "__main__":
    main()
