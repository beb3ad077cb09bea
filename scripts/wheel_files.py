"""Writes the wheel's folder aotiserve/_server: the server, and backends for releases of torch."""

import argparse
import shutil
import subprocess
from pathlib import Path

from bundle import bundle


def backends(version: str, build: Path) -> dict[str, Path]:
    """Under the names that python/aotiserve/_libraries.py looks for."""
    release = version.rpartition(".")[0]
    found = {f"torch-{release}-cpu.so": build / "torch_cpu_backend.so"}
    module = build / "torch_backend.so"
    if b"libtorch_cuda.so" in subprocess.check_output(["patchelf", "--print-needed", module]):
        found[f"torch-{release}-cuda.so"] = module
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="replaced if it exists")
    parser.add_argument("server", type=Path)
    parser.add_argument("builds", nargs="+", metavar="TORCH_VERSION=FOLDER")
    folder, server, builds = vars(parser.parse_args()).values()
    binaries = {"aotiserve": server, "tracing.so": server.with_name("tracing.so")}
    for version, build in (text.split("=", 1) for text in builds):
        binaries |= backends(version, Path(build))
    shutil.rmtree(folder, ignore_errors=True)
    bundle(binaries, folder)


if __name__ == "__main__":
    main()
