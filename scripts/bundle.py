"""Copies programs, with their libraries and licences, into a folder that can be moved."""

import json
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = (ROOT / "build/tools").resolve()


def bundle(binaries: dict[str, Path], home: Path) -> None:
    """Writes `binaries` to home/libexec, under their keys. Torch's libraries are left out."""
    libraries = sorted({path for binary in binaries.values() for path in bundled_libraries(binary)})
    for name, binary in binaries.items():
        copy_stripped(binary, home / "libexec" / name)
    for library in libraries:
        copy_stripped(library, home / "lib" / library.name)
    copy_licences(libraries, home / "licenses")
    shutil.copy(ROOT / "LICENSE", home)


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
