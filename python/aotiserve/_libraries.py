"""The environment variables that lead the server to the user's torch and C++ library."""

import ctypes
import importlib.util
import os
import re
import shlex
import sys
from pathlib import Path

# A CUDA backend calls the runtime that torch loads, through functions that these have in common.
CUDA_RELEASES = ("12", "13")


class UnsupportedTorch(Exception):
    """Its message says what to install."""


def torch_variables(backends: Path) -> dict[str, str]:
    """Chooses among the files torch-2.16-cpu.so, torch-2.16-cuda.so and so on in `backends`."""
    # Importing torch would take seconds.
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise _unsupported("no torch", backends)
    torch = Path(spec.origin).parent
    version, cuda = _read_versions(torch)
    # A nightly build has the number of a release, but not its C++ interface.
    release = re.fullmatch(r"(\d+\.\d+)\.\d+(\+.+)?", version)
    if release is None or not (backend := backends / f"torch-{release[1]}-cpu.so").exists():
        raise _unsupported(f"torch {version}", backends)
    with_cuda = backends / f"torch-{release[1]}-cuda.so"
    if cuda in CUDA_RELEASES and with_cuda.exists():
        backend = with_cuda
    return {
        "AOTISERVE_BACKEND": str(backend),
        "AOTISERVE_TORCH_VERSION": version,
        **_ahead_of("LD_LIBRARY_PATH", torch / "lib", *sorted(torch.parent.glob("nvidia/*/lib"))),
    }


def cxx_variables(bundled: Path) -> dict[str, str]:
    """Prefers this Python's libstdc++ to the one in `bundled`, if it is newer.

    A package needs one as new as the compiler that exported it, and a process can hold only one.
    """
    try:
        ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return {}
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    # LD_PRELOAD cannot name a path with a space or a colon.
    theirs = re.search(r"\d +(/[^\s:]*/libstdc\+\+[^\s:/]*)$", maps, re.MULTILINE)
    if theirs and _cxx_release(Path(theirs[1])) > _cxx_release(bundled / "libstdc++.so.6"):
        return _ahead_of("LD_PRELOAD", Path(theirs[1]))
    return {}


def _cxx_release(library: Path) -> int:
    return max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", library.read_bytes())), default=0)


def _read_versions(torch: Path) -> tuple[str, str | None]:
    """Torch's version, and the major version of its CUDA."""
    file = torch / "version.py"
    text = file.read_text() if file.exists() else ""
    version = re.search(r"""^__version__\b.*= *['"](.+)['"]""", text, re.MULTILINE)
    cuda = re.search(r"""^cuda\b.*= *['"](\d+)""", text, re.MULTILINE)
    return version[1] if version else f"of no known version in {torch}", cuda[1] if cuda else None


def _unsupported(found: str, backends: Path) -> UnsupportedTorch:
    releases = [file.name.split("-")[1] for file in backends.glob("torch-*-cpu.so")]
    *older, newest = sorted(releases, key=lambda release: [*map(int, release.split("."))])
    choices = f"{', '.join(older)} or {newest}" if older else newest
    install = shlex.join([sys.executable, "-m", "pip", "install", f"torch=={newest}.*"])
    return UnsupportedTorch(
        f"this aotiserve needs torch {choices}, and found {found}. Run `{install}`"
    )


def _ahead_of(variable: str, *paths: Path) -> dict[str, str]:
    return {variable: ":".join(filter(None, [*map(str, paths), os.environ.get(variable)]))}
