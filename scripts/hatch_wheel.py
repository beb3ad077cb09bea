"""Hatchling's hooks for the wheel with the server. The Makefile builds what goes into it."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.core import load_toml
from hatchling.metadata.plugin.interface import MetadataHookInterface

# environment.yml names this glibc, and `make wheel` checks that nothing needs a newer one.
TAG = "py3-none-manylinux_2_28_x86_64"
OLDEST_TORCH = (2, 11)
TOOLS = {
    "bash": "your system's package bash",
    "flock": "your system's package util-linux",
    "make": "your system's package make",
    "micromamba": "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
}


class ClientMetadata(MetadataHookInterface):
    """The two wheels are one project, so they share a version and dependencies."""

    def update(self, metadata: dict[str, Any]) -> None:
        client = load_toml(f"{self.root}/python/pyproject.toml")["project"]
        metadata.update({field: client[field] for field in metadata["dynamic"]})


class BuildServer(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("error: the server cannot be installed as editable; `make build` builds it")
        if lacking := what_is_lacking():
            sys.exit(
                "\n  ".join(["error: building aotiserve's server needs:", *lacking])
                + "\nThe client alone needs none of this: add #subdirectory=python to the URL."
            )
        # pip's PYTHONPATH would hide the packages of the environments that make installs.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment.setdefault("WHEEL_TORCH", installed_torch())
        subprocess.run(["make", "wheel-files"], cwd=self.root, env=environment, check=True)
        build_data["force_include"] |= {
            "build/python/aotiserve/inference.binpb": "aotiserve/inference.binpb",
            "build/wheel-files": "aotiserve/_server",
        }
        build_data.update(pure_python=False, tag=TAG)


def what_is_lacking() -> list[str]:
    if platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc":
        return ["Linux on x86-64, with glibc"]
    return [f"{tool}, from {source}" for tool, source in TOOLS.items() if not shutil.which(tool)]


def installed_torch() -> str:
    """The release where pip is installing us, if the backends compile for it. Otherwise empty."""
    # pip takes that folder off sys.path while it builds.
    for torch in metadata.distributions(name="torch", path=[sysconfig.get_path("platlib")]):
        release = re.fullmatch(r"((\d+)\.(\d+)\.\d+)(\+.+)?", torch.version)
        if release and (int(release[2]), int(release[3])) >= OLDEST_TORCH:
            return release[1]
    return ""
