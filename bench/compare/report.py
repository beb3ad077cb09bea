"""Turns records into tables and a plot. A ratio is taken within each round."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bench.compare.experiments import CALLERS, LOADS, MANY_MODELS, TRITON, Record
from bench.load import spread

PEERS = ("Python", TRITON)


class Records:
    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records

    def where(self, **wanted: Any) -> "Records":
        return Records([r for r in self._records if wanted.items() <= r.items()])

    def values(self, key: str, **wanted: Any) -> list[Any]:
        return [r[key] for r in self.where(**wanted)._records if key in r]

    def distinct(self, key: str) -> list[Any]:
        return list(dict.fromkeys(self.values(key)))


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return spread([a / b for a, b in zip(ours, theirs, strict=True)]) if theirs else ""


def table(header: Sequence[str], rows: Iterator[Sequence[Any]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def throughput(closed: Records) -> Iterator[Sequence[Any]]:
    for work in closed.distinct("work"):
        for callers in CALLERS:
            cell = closed.where(work=work, callers=callers)
            ours = cell.values("throughput", contender="aotiserve")
            rows = statistics.median(cell.values("rows", contender="aotiserve"))
            others = (cell.values("throughput", contender=name) for name in ("in-process", *PEERS))
            yield work, callers, spread(ours, 0), f"{rows:.0f}", *(ratios(ours, o) for o in others)


def floor(cell: Records, key: str) -> list[float]:
    parts = (cell.values(key, contender=name) for name in ("bare gRPC", "in-process"))
    return [a + b for a, b in zip(*parts, strict=True)]


def costs(closed: Records) -> Iterator[Sequence[Any]]:
    """CPU for each request at 64 callers, and a lone caller's median latency."""
    busy, lone = (closed.where(work="Mlp", callers=callers) for callers in (64, 1))
    for name in busy.distinct("contender"):
        cpu, p50 = busy.values("cpu", contender=name), lone.values("p50", contender=name)
        over = [(ours - least) * 1e6 for ours, least in zip(p50, floor(lone, "p50"), strict=True)]
        is_floor = name in ("bare gRPC", "in-process")
        yield (
            name,
            spread([seconds * 1e6 for seconds in cpu], 0),
            "" if is_floor else ratios(cpu, floor(busy, "cpu")),
            spread([seconds * 1e6 for seconds in p50], 0),
            "" if is_floor else spread(over, 0),
        )


def latencies(closed: Records) -> Iterator[Sequence[Any]]:
    for work in closed.distinct("work"):
        lone = closed.where(work=work, callers=1)
        ours = lone.values("p50", contender="aotiserve")
        others = [floor(lone, "p50"), *(lone.values("p50", contender=name) for name in PEERS)]
        yield work, f"{statistics.median(ours) * 1000:.2f}", *(ratios(ours, o) for o in others)


def protocols(runs: Records) -> Iterator[Sequence[Any]]:
    for name in runs.distinct("contender"):
        for protocol in runs.where(contender=name).distinct("protocol"):
            cell = runs.where(contender=name, protocol=protocol)
            cpus = (spread([s * 1e6 for s in cell.values(key)], 0) for key in ("cpu", "client_cpu"))
            yield name, protocol, spread(cell.values("throughput"), 0), *cpus


def http_targets(runs: Records) -> Iterator[Sequence[Any]]:
    for label, protocol, other, other_protocol, target in (
        ("Binary HTTP, of our gRPC", "http-binary", "aotiserve", "Infer", 1),
        ("JSON, of Triton's JSON", "http-json", TRITON, "http-json", 2),
    ):
        ours = runs.values("throughput", contender="aotiserve", protocol=protocol)
        if theirs := runs.values("throughput", contender=other, protocol=other_protocol):
            yield label, ratios(ours, theirs), f"{target} or more"


def models(many: Records) -> Iterator[Sequence[Any]]:
    one = many.values("throughput", loaded=1)
    for loaded, called in ((1, 1), (MANY_MODELS, 1), (MANY_MODELS, MANY_MODELS)) if one else ():
        (idle,) = many.values("idle", loaded=loaded)
        rates = many.values("throughput", loaded=loaded, called=called)
        yield loaded, called, ratios(rates, one), f"{idle:.1%}"


def memory(sizes: Records) -> Iterator[Sequence[Any]]:
    for work in sizes.distinct("work"):
        least, one, four = sizes.values("mb", work=work)
        yield work, f"{least:.0f}", f"{one - least:+.0f}", f"{four - least:+.0f}"


def gpu(runs: Records) -> Iterator[Sequence[Any]]:
    names = ("aotiserve", "graphs", "in-process")
    for work in runs.distinct("work"):
        busy, lone = (runs.where(work=work, lone=is_lone) for is_lone in (False, True))
        plain, graphs, least = (busy.values("throughput", contender=name) for name in names)
        slow, fast = (lone.values("p50", contender=name) for name in names[:2])
        rates = spread(plain, 0), ratios(plain, least), ratios(graphs, least)
        yield work, *rates, f"{statistics.median(slow) * 1000:.2f}", ratios(fast, slow)


def tables(records: Records) -> str:
    closed = records.where(experiment="closed_loop")
    http = records.where(experiment="http")
    of = [f"Of {name}" for name in PEERS]
    texts = [
        table(
            ["Model", "Callers", "Requests/s", "Rows in a run", "Of in-process", *of],
            throughput(closed),
        ),
        table(
            ["MLP", "CPU µs a request", "Of the floor", "Lone p50, µs", "Over the floor, µs"],
            costs(closed),
        ),
        table(["Model", "Lone p50, ms", "Of the floor", *of], latencies(closed)),
        table(
            ["MLP, 64 callers", "Protocol", "Requests/s", "CPU µs a request", "The client's, µs"],
            protocols(http),
        ),
        table(["MLP, 64 callers", "Throughput", "Target"], http_targets(http)),
        table(
            ["Models loaded", "Models called", "Throughput, of one model's", "Idle, of a core"],
            models(records.where(experiment="many_models")),
        ),
        table(
            ["Model", "In-process, MB", "1 instance", "4 instances"],
            memory(records.where(experiment="memory")),
        ),
        table(
            ["Model", "Requests/s", "Of in-process", "With graphs", "Lone p50, ms", "With graphs"],
            gpu(records.where(experiment="gpu")),
        ),
    ]
    return "\n\n".join(text for text in texts if text)


def plot(records: Records, path: Path) -> None:
    import matplotlib.pyplot as plt  # A machine that only measures needs none.

    sweep = records.where(experiment="open_loop")
    works = sweep.distinct("work")
    if not works:
        return
    size = (4.5 * len(works), 3.6)
    figure, panels = plt.subplots(1, len(works), figsize=size, squeeze=False, layout="constrained")
    for work, panel in zip(works, panels[0], strict=True):
        for i, name in enumerate(sweep.distinct("contender")):
            points = [sweep.where(work=work, contender=name, load=load) for load in LOADS]
            rates = [statistics.median(point.values("throughput")) for point in points]
            for key, style in (("p50", "o-"), ("p99", ".--")):
                times = [statistics.median(point.values(key)) * 1000 for point in points]
                panel.plot(rates, times, style, color=f"C{i}", label=f"{name} {key}")
        panel.set(title=work, xlabel="Requests/s", ylabel="Latency, ms", yscale="log", xlim=0)
        panel.grid(alpha=0.3)
    figure.legend(*panels[0][0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path)
