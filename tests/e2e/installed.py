"""The command `aotiserve` as pip installs it, made of links to this build."""

import shutil
import sys
from pathlib import Path

import torch

import aotiserve
from tests.e2e.harness import BINARY

COMMAND = (sys.executable, "-m", "aotiserve")


def install(site):
    """Fills the folder `site`, and gives the variables under which COMMAND runs from it."""
    package = Path(aotiserve.__file__).parent
    libexec = shutil.copytree(package, site / "aotiserve") / "_server/libexec"
    for metadata in package.parent.glob("aotiserve-*.dist-info"):
        shutil.copytree(metadata, site / metadata.name)
    libexec.mkdir(parents=True)
    program = Path(BINARY).resolve()
    if (in_archive := program.parents[1] / "libexec/aotiserve").exists():
        program = in_archive
    (libexec / "aotiserve").symlink_to(program)
    release = ".".join(torch.__version__.split(".")[:2])
    for device in ("cpu", "cuda"):
        (libexec / f"torch-{release}-{device}.so").symlink_to(program.with_name("torch_backend.so"))
    # The program finds the real one by itself, and no other is newer than this.
    (libexec.parent / "lib").mkdir()
    (libexec.parent / "lib/libstdc++.so.6").write_text("GLIBCXX_3.4.999")
    others = [entry for entry in sys.path if Path(entry) == package.parent]
    return {"PYTHONPATH": ":".join([str(site), *others])}
