"""Starts the Triton in the nvidia-pytriton wheel, which has only the Python backend."""

import filecmp
import shutil
import sys
from pathlib import Path


def command(wheel: Path, repository: Path, grpc_port: int, http_port: int) -> list[str]:
    """It first fits the unpacked wheel to this Python. A port of 0 stays closed."""
    home = wheel.resolve() / "pytriton/tritonserver"
    version = "{}.{}".format(*sys.version_info)
    stub = home / f"python_backend_stubs/{version}/triton_python_backend_stub"
    used = home / "backends/python" / stub.name
    if not (used.exists() and filecmp.cmp(stub, used)):  # Another Triton may be running it.
        shutil.copy(stub, used)
    # The wheel's own libpython crashes on another patch release's standard library.
    (bundled,) = wheel.glob(f"*.libs/libpython3-*.{sys.version_info[1]}.so.1.0")
    bundled.unlink()
    bundled.symlink_to(Path(sys.base_prefix, f"lib/libpython{version}.so.1.0"))
    flags = [f"--model-repository={repository}", f"--backend-directory={home}/backends"]
    for name, port in (("grpc", grpc_port), ("http", http_port)):
        opened = [f"--{name}-address=127.0.0.1", f"--{name}-port={port}"]
        flags += opened if port else [f"--allow-{name}=false"]
    return [f"{home}/bin/tritonserver", *flags, "--allow-metrics=false", "--exit-timeout-secs=1"]


def environment(root: Path) -> dict[str, str]:
    """Its models can then import what this Python can, and what is under `root`."""
    return {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": ":".join([str(root), *sys.path])}
