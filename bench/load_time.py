"""Times loading against torch's own loader, and reading a wrapper against its size."""

import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from tests.e2e.harness import Server, inspect
from tests.models import pretrained
from tests.models.case import package

REPEATS = 5
TORCH_LOADER = """
import sys, time, torch._inductor.codecache, torch._inductor.package
start = time.perf_counter()
torch._inductor.aoti_load_package(sys.argv[1])
print(time.perf_counter() - start)
"""


def torch_seconds(file: Path) -> float:
    command = [sys.executable, "-c", TORCH_LOADER, str(file)]
    return float(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def server_seconds(file: Path) -> float:
    """From the open port to readiness. Like torch's figure, it leaves out the program's start."""
    server = Server(file)
    start = time.perf_counter()
    with server:
        return time.perf_counter() - start


def compare_loaders() -> None:
    print("| Model | Package | aoti_load_package | aotiserve | Probe runs | Their time | Excess |")
    for case in pretrained.ALL:
        file = package(case)
        runs = [
            (torch_seconds(file), server_seconds(file), inspect(file)["probes"])
            for _ in range(REPEATS)
        ]
        theirs, ours = (statistics.median(run[i] for run in runs) for i in (0, 1))
        probes = statistics.median(run[2]["seconds"] for run in runs)
        print(
            f"| {case.__name__} | {file.stat().st_size / 1e6:.0f} MB | {theirs:.2f} s | "
            f"{ours:.2f} s | {runs[0][2]['runs']} | {probes:.2f} s | "
            f"{ours - theirs - probes:+.2f} s |",
            flush=True,
        )


def inspect_seconds(copies: int) -> tuple[int, float]:
    """Inspects MiniLM's source with its body repeated, and an empty library that fails at once."""
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(package(pretrained.MiniLM)) as source,
    ):
        (name,) = (name for name in source.namelist() if name.endswith(".wrapper.cpp"))
        text = source.read(name)
        end = text.index(b"} // AOTInductorModel::run_impl")
        start = text.index(b"\n", text.index(b"void AOTInductorModel::run_impl("))
        text = text[:start] + text[start:end] * copies + text[end:]
        with zipfile.ZipFile(Path(folder, "long.pt2"), "w") as copy:
            copy.writestr(name, text)
            copy.writestr(name.replace(".cpp", ".so"), b"")
        seconds = []
        for _ in range(REPEATS):
            before = time.perf_counter()
            inspect(copy.filename)
            seconds.append(time.perf_counter() - before)
    return len(text), statistics.median(seconds)


def scale_wrapper() -> None:
    print("\n| Wrapper | inspect | Each added MB |")
    base_size, base_seconds = inspect_seconds(1)
    print(f"| {base_size / 1e6:.1f} MB | {base_seconds:.2f} s | |")
    for copies in (250, 1000, 4000):
        size, seconds = inspect_seconds(copies)
        each = (seconds - base_seconds) / (size - base_size) * 1e9
        print(f"| {size / 1e6:.0f} MB | {seconds:.2f} s | {each:.0f} ms |", flush=True)


if __name__ == "__main__":
    compare_loaders()
    scale_wrapper()
