"""The command `aotiserve`. It exports and scores by itself, and else becomes the server."""

import os
import signal
import sys
from pathlib import Path

from aotiserve._libraries import UnsupportedTorch, cxx_variables, torch_variables

SERVER = Path(__file__).with_name("_server")
NEED_NO_TORCH = {"-h", "--help", "--version"}


def main(argv: list[str] | None = None) -> int:
    """Returns an exit status, unless the server has replaced this process."""
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] == ["export"]:
        from aotiserve._hub import command

        return command.main(argv[1:])

    if argv[:1] == ["score"]:
        try:
            from aotiserve._score import command as score
        except ModuleNotFoundError as error:
            return _fail(f"`score` needs {error.name}; install aotiserve with the extra `score`")
        return score.main(argv[1:])

    program = SERVER / "libexec/aotiserve"
    if not program.exists():
        return _fail(
            "this is aotiserve's client, without the server. For Linux on x86-64, install the "
            "wheel that `make wheel` builds"
        )
    environment = os.environ | cxx_variables(SERVER / "lib")
    environment["AOTISERVE_PYTHON"] = os.environ.get("AOTISERVE_PYTHON") or sys.executable
    environment["AOTISERVE_USER_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")  # For steps.
    try:
        environment |= torch_variables(program.parent)
    except UnsupportedTorch as error:
        if argv and NEED_NO_TORCH.isdisjoint(argv):
            return _fail(str(error))

    hub_models = sum(argument.startswith("hf:") for argument in argv)
    if argv[:1] == ["check"] and hub_models == 1 and NEED_NO_TORCH.isdisjoint(argv):
        from aotiserve._hub import report

        return report.main(argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(program, [str(program), *argv], environment)


def _fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 1
