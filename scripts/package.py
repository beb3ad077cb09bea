"""Writes a relocatable archive of stripped programs and their libraries, without torch's."""

import argparse
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from bundle import ROOT, bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flavour", help="for the archive's name, such as 2.16.0-cpu")
    parser.add_argument("programs", type=Path, nargs="+", help="the server, then any others")
    parser.add_argument("--no-tracing", action="store_true", help="for a smaller archive")
    flavour, programs, no_tracing = vars(parser.parse_args()).values()
    banner = subprocess.check_output([programs[0], "--version"], text=True)
    version, torch_version = re.findall(r"\d+\.\d+\.\d+", banner)
    modules = ["torch_backend.so", "torch_cpu_backend.so", *([] if no_tracing else ["tracing.so"])]
    binaries = [*programs, *map(programs[0].resolve().with_name, modules)]

    with tempfile.TemporaryDirectory() as staging:
        home = Path(staging, "aotiserve")
        bundle({binary.name: binary for binary in binaries}, home)
        (home / "bin").mkdir()
        for program in programs:
            shutil.copy(ROOT / "scripts/launcher.sh", home / "bin" / program.name)
        (home / "torch_version").write_text(torch_version)
        name = ROOT / f"build/aotiserve-{version}-torch{flavour}-linux-x86_64"
        archive = Path(shutil.make_archive(str(name), "gztar", staging, home.name))
    print(f"{archive.relative_to(ROOT)}: {archive.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
