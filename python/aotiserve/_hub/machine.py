"""What an export needs of the machine, and what its package depends on. It never imports torch."""

import contextlib
import ctypes
import dataclasses
import importlib.util
import os
import platform
import re
import shutil
import sysconfig
from pathlib import Path

from aotiserve._export import toolkit
from aotiserve._hub import ExportError, GpuError, NoGpu

_LIBRARIES = ("torch", "transformers", "sentence_transformers", "tokenizers", "PIL")
_OLDEST_GPU = 75
_NVIDIA_GPU = ("0x10de", "0x03")  # Its vendor and its class on the PCI bus.
_NO_DEVICE, _COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 100, 75, 76  # From cuda.h.


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 for 9.0.
    cuda: int  # The newest that its driver runs: 13020 for 13.2.

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability})"


def torch_build() -> str:
    """The text of torch/version.py, which tells a CPU build from a CUDA one. Empty if absent."""
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).with_name("version.py").read_text() if spec and spec.origin else ""


def cpu_features() -> list[str]:
    """Kernels for the CPU are compiled with -march=native, so they may use any of these."""
    return [platform.machine(), *sorted(_cpu_fact("flags|Features").split())]


def has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(cpu_features())


def cpu_name() -> str:
    return _cpu_fact("model name")


def usable_gpu() -> Gpu:
    """The first GPU. Raises GpuError unless this torch can run on it. It makes no CUDA context."""
    gpu, release = _first_gpu(), _cuda_of_torch()
    if release is None:
        raise GpuError("this torch was built without CUDA; install a build of torch for CUDA")
    if gpu.capability < _OLDEST_GPU:
        raise GpuError(f"the {gpu} is too old; the oldest that works is sm_{_OLDEST_GPU}")
    if gpu.cuda // 1000 < release:
        raise GpuError(
            f"its driver runs CUDA {gpu.cuda // 1000}, and this torch needs CUDA {release}; "
            "install a newer driver (nvidia-driver-580 for CUDA 13), or a torch for the older CUDA"
        )
    return gpu


def describe_driver(gpu: Gpu) -> str:
    version = ctypes.create_string_buffer(b"of unknown version", 80)
    with contextlib.suppress(OSError):  # A container that may only compute lacks this library.
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        nvml.nvmlInit_v2()
        nvml.nvmlSystemGetDriverVersion(version, len(version))
    return f"{version.value.decode()}, for CUDA {gpu.cuda // 1000}.{gpu.cuda % 1000 // 10}"


def require_tools() -> None:
    if missing := [name for name in _LIBRARIES if not importlib.util.find_spec(name)]:
        raise ExportError(f'Python lacks {", ".join(missing)}; run: pip install "aotiserve[hub]"')
    if not shutil.which(compiler := os.environ.get("CXX", "g++")):
        raise ExportError(
            f"torch compiles models with a C++ compiler, and {compiler} is not installed. "
            "Install it, as with `apt install g++`, or name another in CXX"
        )


def require_gpu_tools() -> None:
    usable_gpu()
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        package = f"python{sysconfig.get_python_version()}-dev"
        raise GpuError(f"Python.h is missing; run `apt install {package}`")
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise GpuError("Triton needs a C compiler; run `apt install gcc`, or name another in CC")
    if not toolkit.cuda_home(release := _cuda_of_torch() or 0):
        cure = (
            'run `pip install "cuda-toolkit[cccl,crt]"`' if release >= 13 else "install its toolkit"
        )
        raise GpuError(f"the headers of CUDA {release} are missing; {cure}, or set CUDA_HOME")


def _first_gpu() -> Gpu:
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        raise NoGpu("CUDA_VISIBLE_DEVICES hides every GPU")
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise (GpuError if _has_nvidia_card() else NoGpu)(
            "NVIDIA's driver is missing; install it, as with `apt install nvidia-driver-580`, and "
            "start a container with `--gpus all`"
        ) from None
    device, major, minor, cuda = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    error = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
        or driver.cuDriverGetVersion(ctypes.byref(cuda))
    )
    if error == _NO_DEVICE:
        raise NoGpu("NVIDIA's driver finds no GPU")
    if error:
        raise GpuError(f"NVIDIA's driver fails with error {error}; see what `nvidia-smi` says")
    return Gpu(name.value.decode(), 10 * major.value + minor.value, cuda.value)


def _has_nvidia_card() -> bool:
    return any(
        ((card / "vendor").read_text().strip(), (card / "class").read_text()[:4]) == _NVIDIA_GPU
        for card in Path("/sys/bus/pci/devices").glob("*")
    )


def _cuda_of_torch() -> int | None:
    release = re.search(r"^cuda\b.*= *['\"](\d+)", torch_build(), re.MULTILINE)
    return int(release[1]) if release else None


def _cpu_fact(key: str) -> str:
    found = re.search(rf"^(?:{key})\s*: *(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""
