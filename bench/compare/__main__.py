"""Measures aotiserve beside the floor and its peers. docs/performance.md gives the method."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from bench.compare import experiments, report
from bench.compare.contenders import CLIENT_CORES, Contenders
from bench.compare.work import Work, works
from tests import stand_in

# With the positions in `works` of the models that each one is run on.
EXPERIMENTS = {
    "closed_loop": (0, 1, 2),
    "open_loop": (0, 1),
    "http": (0,),
    "many_models": (0,),
    "memory": (0, 1, 2),
    "gpu": (0, 1, 2),
}


def measure(options: argparse.Namespace, chosen: list[Work]) -> list[experiments.Record]:
    records = []
    for name in options.experiments:
        for work in (chosen[i] for i in EXPERIMENTS[name]):
            if options.models and work.name not in options.models:
                continue
            contenders = Contenders(options.programs, options.triton, work)
            for record in getattr(experiments, name)(contenders, options.rounds):
                records.append({"experiment": name, "work": work.name} | record)
                shown = (
                    f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}"
                    for k, v in record.items()
                )
                print(name, work.name, *shown, file=sys.stderr)
                (options.out / "records.json").write_text(json.dumps(records, indent=1))
            (options.out / "tables.md").write_text(report.tables(report.Records(records)) + "\n")
    return records


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compare", description=__doc__)
    parser.add_argument("programs", type=Path, help="the build's folder, or the archive's bin")
    parser.add_argument("libraries", type=Path, help="build/tools/lib, or the archive's lib")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--triton", type=Path, help="where the nvidia-pytriton wheel is unpacked")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--experiments", nargs="*", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--models", nargs="+", help="only these, such as Mlp")
    parser.add_argument("--plot", action="store_true", help="it needs matplotlib")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    on_stand_in = options.device == "cuda" and stand_in.NEEDED
    with tempfile.TemporaryDirectory() as folder:
        chosen = works(options.device, Path(folder))
        # Everything gets the server's allocator, and the C++ library that packages were built with.
        shared = ("libstdc++.so.6", "libtcmalloc_minimal.so.4")
        os.environ["LD_PRELOAD"] = ":".join(str(options.libraries.resolve() / s) for s in shared)
        if on_stand_in:
            os.environ |= stand_in.environment(mib=16384)
        os.sched_setaffinity(0, CLIENT_CORES)
        records = report.Records(measure(options, chosen))
    print(report.tables(records))
    if on_stand_in:
        print("\nThis was a rehearsal on the stand-in. Its figures say nothing about a GPU.")
    if options.plot:
        report.plot(records, options.out / "latency.png")


if __name__ == "__main__":
    main()
