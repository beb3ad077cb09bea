"""How a model for a GPU is compiled, beyond Inductor's own settings."""

import contextlib
import os
import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch._inductor.config
from torch.export import ExportedProgram

from aotiserve._export import toolkit
from aotiserve._export.examples import traced_tensors

BASELINE_CPU = "x86-64"


def gpus_of(program: ExportedProgram) -> list[int]:
    return sorted({x.device.index or 0 for x in traced_tensors(program) if x.is_cuda})


def host_settings(program: ExportedProgram) -> dict[str, Any]:
    """Code that only launches kernels gains nothing from this CPU's own instructions."""
    computes_on_cpu = any(x.is_cpu and x.dim() > 0 for x in traced_tensors(program))
    if computes_on_cpu or platform.machine() != "x86_64":
        return {}
    return {"cpp.march": BASELINE_CPU, "cpp.simdlen": 1}


@contextlib.contextmanager
def compiling(configs: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Surrounds a call of the compiler, and gives the settings for it."""
    with _without_toolkit(), _without_cudnn_attention(), contextlib.ExitStack() as stack:
        if "cpp.march" in configs and not hasattr(torch._inductor.config.cpp, "march"):
            configs = dict(configs)
            stack.enter_context(_march(configs.pop("cpp.march")))
        yield configs


@contextlib.contextmanager
def _without_toolkit() -> Iterator[None]:
    """The linker asks for libcuda.so, and a container has only libcuda.so.1."""
    from torch.utils import cpp_extension  # It logs a warning on a machine with no GPU.

    home = toolkit.cuda_home(int((torch.version.cuda or "0").partition(".")[0]))
    with tempfile.TemporaryDirectory() as links:
        Path(links, "libcuda.so").symlink_to(toolkit.driver_library())
        path = ":".join(filter(None, [os.environ.get("LIBRARY_PATH"), links]))
        variables = {"LIBRARY_PATH": path} | ({"CUDA_HOME": str(home)} if home else {})
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.object(
                cpp_extension, "CUDA_HOME", str(home) if home else cpp_extension.CUDA_HOME
            ),
        ):
            yield


@contextlib.contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """cuDNN's kernel builds a plan for each new shape, and takes no length of 1."""
    backends = torch.backends.cuda
    was_enabled = backends.cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
    if backends.mem_efficient_sdp_enabled():  # type: ignore[no-untyped-call]
        backends.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        backends.enable_cudnn_sdp(was_enabled)


def _march(cpu: str) -> contextlib.AbstractContextManager[Any]:
    """For a torch, such as 2.11, that has no setting for it and always asks for -march=native."""
    from torch._inductor import cpp_builder

    usual = cpp_builder._get_optimization_cflags

    def flags(*args: Any, **kwargs: Any) -> Any:
        found = usual(*args, **kwargs)
        return torch.utils._pytree.tree_map(lambda x: x.replace("=native", f"={cpu}"), found)

    return mock.patch.object(cpp_builder, "_get_optimization_cflags", flags)
