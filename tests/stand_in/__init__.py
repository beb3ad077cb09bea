"""Gives a child process the stand-in GPUs, and reads what it did with them."""

import os
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

ROOT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("STAND_IN_FOLDER", ROOT / "build/stand_in")).resolve()
NAME = "Stand-in GPU"
NEEDED = not torch.cuda.is_available()

only = pytest.mark.skipif(not NEEDED, reason="it needs the stand-in's record or settings")
never = pytest.mark.skipif(NEEDED, reason="it needs a real GPU")


def _ahead_of(name, entry):
    return {name: ":".join(filter(None, [str(entry), os.environ.get(name)]))}


def environment(**settings):
    """The variables to add, with `mib=512` for STAND_IN_MIB. None on a machine with a GPU."""
    if not NEEDED:
        return {}
    return {
        **_ahead_of("LD_PRELOAD", "libcuda.so.1"),
        **_ahead_of("LD_LIBRARY_PATH", FOLDER),
        **_ahead_of("ASAN_OPTIONS", "verify_asan_link_order=0"),
        "TORCH_CUDNN_V8_API_DISABLED": "1",
        **{f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()},
    }


def memory_limit(mib):
    """The variables that leave a process this much of a GPU, real or not."""
    if NEEDED:
        return {"STAND_IN_MIB": str(mib)}
    share = mib * 2**20 / torch.cuda.get_device_properties().total_memory
    return {"PYTORCH_CUDA_ALLOC_CONF": f"per_process_memory_fraction:{share:f}"}


def export_environment(**settings):
    """The same for an export by torch's own calls, which needs a toolkit."""
    if not NEEDED:
        return {}
    return {
        **driver_only(**settings),
        **_ahead_of("LIBRARY_PATH", FOLDER),
        "CUDA_HOME": os.environ.get("STAND_IN_TOOLKIT", f"{ROOT}/build/tools/targets/x86_64-linux"),
    }


def driver_only(**settings):
    """The same for an export with no toolkit. Its autotuner launches kernels on made-up memory."""
    if not NEEDED:
        return {}
    return {
        **environment(runs_kernels=0, **settings),
        "CUDA_HOME": "/no/toolkit",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }


# What a model that is ready must never do for a request.
SLOW_CALLS = (
    "load_module",
    "create_handle",
    "capture",
    "malloc",
    "pin",
    "blocking_copy",
    "default_stream",
    "synchronize_device",
)


class Call(NamedTuple):
    pid: int
    name: str
    detail: list


class Record:
    """The calls of every process that is given `record=path`."""

    def __init__(self, path):
        self.path = path
        self.path.touch()

    def calls(self, *names, since=0):
        lines = (line.split() for line in self.path.read_text().splitlines()[since:])
        calls = (Call(int(pid), name, detail) for pid, name, *detail in lines)
        return [call for call in calls if call.name in names or not names]

    def mark(self):
        """A value for `since`."""
        return len(self.calls())

    def held(self, pid):
        """The bytes of device memory and of pinned memory that a process has."""

        def total(name):
            return sum(int(call.detail[-1]) for call in self.calls(name) if call.pid == pid)

        return total("malloc") - total("free"), total("pin") - total("unpin")
