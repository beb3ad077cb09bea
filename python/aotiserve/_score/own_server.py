"""A server that lives only as long as the command."""

import contextlib
import ctypes
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator

from aotiserve._score import Problem

PR_SET_PDEATHSIG = 1


@contextlib.contextmanager
def own_server(target: str) -> Iterator[str]:
    """Gives its address, once it is ready."""
    ports = [f"--{name}-port=0" for name in ("grpc", "http", "metrics")]
    command = [sys.executable, "-m", "aotiserve", "serve", "--host=127.0.0.1", *ports, "--", target]
    libc = ctypes.CDLL(None)
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        preexec_fn=lambda: libc.prctl(PR_SET_PDEATHSIG, signal.SIGTERM),  # Even after a kill.
    ) as server:
        assert server.stderr is not None
        log = threading.Thread(target=_show_errors, args=[server.stderr])
        try:
            address = _await_ready(server.stderr)
            log.start()
            yield address
        finally:
            server.terminate()
            if log.is_alive():
                log.join()


def _await_ready(log: Iterator[str]) -> str:
    address = ""
    for line in log:
        if found := re.search(r"listening: gRPC on (\S+),", line):
            address = found[1]
        if line.endswith("] ready\n"):
            return address
        if not re.search(r"\] (listening|try): ", line):
            sys.stderr.write(line)
    raise Problem("the model could not be served")


def _show_errors(log: Iterator[str]) -> None:
    """A row's own error is in the table, but not the cause of a step's fault."""
    for line in log:
        if not line.startswith("I") and "code=INVALID_ARGUMENT" not in line:
            sys.stderr.write(line)
