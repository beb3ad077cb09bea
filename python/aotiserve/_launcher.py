"""The command `aotiserve`. It exports models itself, and becomes the server for everything else."""

import os
import shlex
import signal
import sys
from pathlib import Path

from aotiserve._libraries import UnsupportedTorch, cxx_variables, torch_variables

SERVER = Path(__file__).with_name("_server")
NEED_NO_TORCH = {"-h", "--help", "--version"}
# The server runs the command in the first if its models do not load, and that sets the second.
FALLBACK, GPU_FAILURE = "AOTISERVE_FALLBACK", "AOTISERVE_GPU_FAILURE"


def main(argv: list[str] | None = None) -> int:
    """Returns an exit status, unless the server has replaced this process."""
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] == ["export"]:
        from aotiserve._hub import command

        return command.main(argv[1:])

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

    if any(argument.startswith("hf:") for argument in argv):
        if argv[0] == "check" and NEED_NO_TORCH.isdisjoint(argv):
            from aotiserve._hub import report

            return report.main(argv[1:])
        from aotiserve._hub import cache

        resolved = cache.resolve(argv, environment.pop(GPU_FAILURE, None))
        if resolved.may_use_cpu:
            environment[FALLBACK] = _start_again(environment)
        argv = resolved.argv
    sys.stdout.flush()
    sys.stderr.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(program, [str(program), *argv], environment)


def _start_again(environment: dict[str, str]) -> str:
    """A shell command that repeats ours, without what `environment` adds. $1 is the cause."""
    added = [name for name in [*environment, FALLBACK] if name not in os.environ]
    changed = [f"{k}={v}" for k, v in os.environ.items() if environment.get(k) != v]
    restore = shlex.join(["env", *(f"--unset={name}" for name in added), *changed])
    return f'exec {restore} {GPU_FAILURE}="$1" {shlex.join([sys.executable, *sys.orig_argv[1:]])}'


def _fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 1
