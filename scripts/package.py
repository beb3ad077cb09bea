"""Writes a relocatable archive of stripped programs and their libraries, without torch's."""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = (ROOT / "build/tools").resolve()


def bundled_libraries(binary: Path) -> list[Path]:
    """Those from our environment. The system has glibc, and torch has its own OpenMP."""
    linked = re.findall(r"=> (.+) \(0x", subprocess.check_output(["ldd", binary], text=True))
    paths = (Path(path) for path in linked if "libgomp" not in path)
    return [path for path in paths if path.is_relative_to(TOOLS)]


def copy_stripped(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    strip = TOOLS / "bin/x86_64-conda-linux-gnu-strip"
    subprocess.run([strip, "--strip-unneeded", "-o", destination, source], check=True)
    # An RPATH comes before LD_LIBRARY_PATH, and also serves the packages that the server loads.
    subprocess.run(
        ["patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", destination], check=True
    )


def copy_licences(libraries: list[Path], folder: Path) -> None:
    files = {str(library.resolve().relative_to(TOOLS)) for library in libraries}
    for record in TOOLS.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if files.isdisjoint(package["files"]):
            continue
        own = folder / f"{package['name']}-{package['version']}"
        own.mkdir(parents=True)
        (own / "SPDX").write_text(f"{package['license']}\n")
        for text in Path(package["extracted_package_dir"]).glob("info/licenses"):
            shutil.copytree(text, own, dirs_exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flavour", help="for the archive's name, such as 2.16.0-cpu")
    parser.add_argument("programs", type=Path, nargs="+", help="the server, then any others")
    parser.add_argument("--no-tracing", action="store_true", help="for a smaller archive")
    flavour, programs, no_tracing = vars(parser.parse_args()).values()
    banner = subprocess.check_output([programs[0], "--version"], text=True)
    version, torch_version = re.findall(r"\d+\.\d+\.\d+", banner)
    modules = ["torch_backend.so"] if no_tracing else ["torch_backend.so", "tracing.so"]
    binaries = [*programs, *map(programs[0].resolve().with_name, modules)]
    libraries = sorted({path for binary in binaries for path in bundled_libraries(binary)})

    with tempfile.TemporaryDirectory() as staging:
        home = Path(staging, "aotiserve")
        (home / "bin").mkdir(parents=True)
        for binary in binaries:
            copy_stripped(binary, home / "libexec" / binary.name)
        for program in programs:
            shutil.copy(ROOT / "scripts/launcher.sh", home / "bin" / program.name)
        for library in libraries:
            copy_stripped(library, home / "lib" / library.name)
        copy_licences(libraries, home / "licenses")
        shutil.copy(ROOT / "LICENSE", home)
        (home / "torch_version").write_text(torch_version)
        name = ROOT / f"build/aotiserve-{version}-torch{flavour}-linux-x86_64"
        archive = Path(shutil.make_archive(str(name), "gztar", staging, home.name))
    print(f"{archive.relative_to(ROOT)}: {archive.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
