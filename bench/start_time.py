"""Times the start of a server with many small models, with and without their cached probes."""

import argparse
import os
import shutil
import statistics
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

from tests.e2e import harness
from tests.e2e.harness import BINARY, Server, write_manifest
from tests.models.basic import Mlp
from tests.models.case import package
from tests.models.faults import Lookup


def distinct_copies(case: Any, count: int, folder: Path) -> list[dict[str, str]]:
    """Each has a file of its own, so that no two share an entry of the cache."""
    entries = []
    for i in range(count):
        copy = shutil.copy(package(case), folder / f"{i}.pt2")
        with zipfile.ZipFile(copy, "a") as archive:
            library = next(name for name in archive.namelist() if name.endswith(".so"))
            archive.writestr(str(Path(library).with_name("copy.txt")), str(i))
        entries.append({"name": f"model{i}", "path": str(copy)})
    return entries


def seconds_to_ready(program: str, manifest: Path, cache: Path) -> float:
    start = time.perf_counter()
    with Server(manifest, env={"AOTISERVE_CACHE": str(cache)}, program=[program]):
        return time.perf_counter() - start


def cost_of_known_answers(export: Path) -> float:
    """A warm start of an exported folder, as a multiple of one with no known answers."""
    with tempfile.TemporaryDirectory() as name:
        plain = Path(shutil.copytree(export, Path(name, "plain")))
        with (
            zipfile.ZipFile(export / "model.pt2") as whole,
            zipfile.ZipFile(plain / "model.pt2", "w") as copy,
        ):
            for file in whole.namelist():
                if "known_answers" not in file:
                    copy.writestr(file, whole.read(file))
        pairs = [
            [seconds_to_ready(BINARY, folder, Path(name, "cache")) for folder in (export, plain)]
            for _ in range(12)
        ]
    return statistics.median(checked / unchecked for checked, unchecked in pairs[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=200, help="a tenth as many run in workers")
    parser.add_argument("--baseline", help="a build to compare with, such as the last release")
    parser.add_argument("--export", type=Path, help="time only this folder's known answers")
    options = parser.parse_args()
    if options.export:
        print(f"With known answers ÷ without: {cost_of_known_answers(options.export):.2f}")
        return
    harness.PATIENCE = 3600
    print(f"On {len(os.sched_getaffinity(0))} cores:")
    print("| Models | Baseline | Cold | Warm | Baseline ÷ cold | Baseline ÷ warm | Cold ÷ warm |")
    for case, count in ((Mlp, options.models), (Lookup, options.models // 10)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            manifest = write_manifest(folder, *distinct_copies(case, count, folder))
            base = float("nan")
            if options.baseline:
                base = seconds_to_ready(options.baseline, manifest, folder / "baseline")
            cold, warm = (seconds_to_ready(BINARY, manifest, folder / "cache") for _ in range(2))
        print(
            f"| {count} of {case.__name__} | {base:.1f} s | {cold:.1f} s | {warm:.1f} s | "
            f"{base / cold:.1f} | {base / warm:.1f} | {cold / warm:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
