"""Finds what torch needs to compile for a GPU, on a machine that may have only the driver.

This never imports torch.
"""

import ctypes
import importlib.util
import os
import re
import shutil
from pathlib import Path


def cuda_home(release: int) -> Path | None:
    """A folder with the headers of CUDA: pip's, which suit torch, else the user's or system's."""
    nvidia = importlib.util.find_spec("nvidia")
    from_pip = (nvidia and nvidia.submodule_search_locations) or []
    nvcc = shutil.which("nvcc")
    homes = [
        *(Path(folder, f"cu{release}") for folder in from_pip),
        os.environ.get("CUDA_HOME"),  # Images set it even if they hold no headers.
        nvcc and Path(nvcc).parents[1],
        "/usr/local/cuda",
    ]
    # Torch's own dependencies bring all the others.
    headers = ("include/cuda_runtime.h", "include/crt/host_config.h", "include/nv/target")
    folders = (Path(home) for home in homes if home)
    return next((home for home in folders if all((home / h).exists() for h in headers)), None)


def driver_library() -> Path:
    """The file that libcuda.so.1 stands for. Raises OSError if there is no driver."""
    ctypes.CDLL("libcuda.so.1")
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    return Path(re.findall(r" (/.*/libcuda\.so[.\d]*)$", maps, re.MULTILINE)[0])
