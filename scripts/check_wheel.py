"""Checks the wheel's size, and that it needs no more of a system than its platform tag says.

auditwheel's own verdict is too harsh here. It counts torch's libraries, which come from the user's
torch, and the versions of libstdc++, which the wheel brings. So this judges what auditwheel found.
"""

import argparse
import json
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

MOST_BYTES = 60e6
TORCH = re.compile(r"lib(torch|c10)(_cpu|_cuda)?\.so")
GLIBC = re.compile(r"lib(c|dl|m|pthread|resolv|rt)\.so\.\d|ld-linux-x86-64\.so\.2")


def problems(wheel: Path, auditwheel: Path) -> Iterator[str]:
    if wheel.stat().st_size >= MOST_BYTES:
        yield f"it is not under {MOST_BYTES / 1e6:.0f} MB"
    found = json.loads(subprocess.check_output([auditwheel, "show", "--json", wheel]))
    if found["unsupported_isa"]:
        yield "it needs more than a plain x86-64 processor"
    with zipfile.ZipFile(wheel) as archive:
        bundled = {Path(name).name for name in archive.namelist()}
    promised = [int(part) for part in re.findall(r"manylinux_(\d+)_(\d+)", wheel.name)[0]]
    for library in sorted({*found["external_libs"], *found["versioned_symbols"]} - bundled):
        if not TORCH.fullmatch(library) and not GLIBC.fullmatch(library):
            yield f"it needs {library}, and does not hold it"
            continue
        for version in found["versioned_symbols"].get(library, []):
            number = re.fullmatch(r"GLIBC_([\d.]+)", version)
            if not number or [int(part) for part in number[1].split(".")] > promised:
                yield f"it needs {version} of {library}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("auditwheel", type=Path, help="the program")
    wheel, auditwheel = vars(parser.parse_args()).values()
    found = list(problems(wheel, auditwheel))
    print(f"{wheel}: {wheel.stat().st_size / 1e6:.1f} MB", *found, sep="\n  error: ")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
