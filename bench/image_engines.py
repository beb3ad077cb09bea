"""Compares ResNet-18 from the export helper, behind the server, with engines in-process."""

import argparse
import statistics
import tempfile
import timeit
from pathlib import Path

import numpy as np

from bench.compare.report import table
from bench.load import spread
from bench.peers.engines import Run, convert, engines
from tests.e2e.harness import Server, entry, write_manifest
from tests.models.case import BATCH, eager, export_all
from tests.models.pretrained import OptimisedResNet18

OURS = "aotiserve"
IMAGES = 48  # In each turn.


def measure(contenders: dict[str, Run], rows: int, rounds: int) -> list[str]:
    model = eager(OptimisedResNet18)
    (images,), _ = model.call(rows)
    inputs, wanted = [images.numpy()], model(images).detach()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for name, run in [*contenders.items()] * rounds:
        np.testing.assert_allclose(run(inputs), wanted, rtol=1e-3, atol=1e-3)
        each = timeit.repeat(lambda: run(inputs), number=1, repeat=IMAGES // rows)  # noqa: B023
        times[name].append(statistics.median(each))
    speeds = [min(theirs) / ours for ours, *theirs in zip(*times.values(), strict=True)]
    milliseconds = (f"{statistics.median(each) * 1000:.1f}" for each in times.values())
    return [str(rows), *milliseconds, spread(speeds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    export_all([OptimisedResNet18], "cpu")
    with tempfile.TemporaryDirectory() as folder:
        model, onnx = eager(OptimisedResNet18), Path(folder, "model.onnx")
        convert(model, model.call(4).args, BATCH, onnx)
        with Server(write_manifest(Path(folder), entry(OptimisedResNet18))) as server:
            served = server.model(OptimisedResNet18)
            contenders: dict[str, Run] = {OURS: lambda inputs: served(*inputs)}
            contenders.update(engines(onnx, "float32"))
            header = ["Images", *(f"{name}, ms" for name in contenders), "Ours ÷ the faster"]
            print(table(header, (measure(contenders, rows, rounds) for rows in (1, 8))))


if __name__ == "__main__":
    main()
