"""Compiles inference.proto into the wheel.

It ships as a descriptor, since generated code would tie users to one release of protobuf.
"""

import subprocess
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileProto(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        descriptor = f"{self.folder.name}/inference.binpb"
        protoc = [sys.executable, "-m", "grpc_tools.protoc"]
        subprocess.run(
            [*protoc, "-I.", f"-o{descriptor}", "inference.proto"], cwd=self.root, check=True
        )
        build_data["force_include"][descriptor] = "aotiserve/inference.binpb"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
