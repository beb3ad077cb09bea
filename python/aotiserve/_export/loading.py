"""Loads a package for the helper's comparisons. Run as a script, it is the child that does so."""

import logging
import pickle
import subprocess
import sys
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch._inductor
from torch.export.pt2_archive._package import AOTICompiledModel

# It imports torch before anything else, and nothing of ours.
_CHILD = (
    "import sys; sys.path = sys.argv[3:]; import torch, runpy; "
    "runpy.run_path(sys.argv[1], run_name='__main__')"
)


def load(package: Path, gpus: Sequence[int] = ()) -> Any:
    """Here if it can, since only this process has the model's own operators and its GPU context.

    What the process has imported can prevent that, as onnxruntime does with an older libstdc++.
    That says nothing about the package, so a clean child loads it then.
    """
    device = gpus[0] if gpus else -1
    try:
        return _load_here(str(package), device)
    except RuntimeError:
        in_child: Any = _ChildLoader(package, device)
        return AOTICompiledModel(in_child)


def _load_here(package: str, device: int) -> Any:
    """Keeps torch from warning that a package for a baseline CPU is not for this very one."""
    logger = logging.getLogger("torch.export.pt2_archive._package")
    with mock.patch.object(logger, "disabled", True):
        return torch._inductor.aoti_load_package(package, device_index=device)


class _ChildLoader:
    """Has the methods of torch's loader. The child ends when this does."""

    def __init__(self, package: Path, device: int) -> None:
        self._pipe, far = Pipe()
        with far:
            child = subprocess.Popen(
                [sys.executable, "-c", _CHILD, __file__, str(far.fileno()), *sys.path],
                pass_fds=[far.fileno()],
            )
        weakref.finalize(self, _end, child)
        self._ask(str(package), device, sorted(torch.ops.loaded_libraries))

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._ask(method, *arguments)

    def _ask(self, *request: Any) -> Any:
        try:
            self._pipe.send_bytes(pickle.dumps(request))
            result, error = pickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            raise RuntimeError("the process that had loaded the package has crashed") from None
        if error:
            raise RuntimeError(error)
        return result


def _end(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    child.wait()


def _serve(pipe: Connection) -> None:
    loader = None
    while True:
        request = pickle.loads(pipe.recv_bytes())
        try:
            if loader is None:
                package, device, libraries = request
                for library in libraries:
                    torch.ops.load_library(library)  # type: ignore[no-untyped-call]
                loader, result = _load_here(package, device).loader, None
            else:
                result = getattr(loader, request[0])(*request[1:])
            pipe.send_bytes(pickle.dumps((result, None)))
        except Exception as error:
            pipe.send_bytes(pickle.dumps((None, str(error) or repr(error))))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[2])))
