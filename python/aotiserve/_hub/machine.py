"""What a package depends on in the machine that compiles it. This never imports torch."""

import ctypes
import importlib.util
import platform
import re
from pathlib import Path

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76  # From cuda.h.


def torch_build() -> str:
    """The text of torch/version.py, which tells a CPU build from a CUDA one. Empty if absent."""
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).with_name("version.py").read_text() if spec and spec.origin else ""


def gpu_architecture() -> str | None:
    """Such as "sm_90", if there is a GPU and torch was built to use it."""
    if not re.search(r"^cuda\b.*= *['\"]", torch_build(), re.MULTILINE):
        return None
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
    )
    return None if failed else f"sm_{major.value}{minor.value}"


def cpu_features() -> list[str]:
    """Kernels are compiled with -march=native, so they may use any of these."""
    flags = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return [platform.machine(), *sorted(flags[1].split() if flags else [])]
