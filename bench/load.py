"""Drives the load generator, and reads what a server's processes have used."""

import contextlib
import ctypes
import json
import re
import statistics
import subprocess
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.proto import serialize_length_prefixed  # type: ignore[import-not-found]

from aotiserve._call import Call
from aotiserve._messages import message


def spread(values: Sequence[float], digits: int = 2) -> str:
    median, least, most = (f"{pick(values):.{digits}f}" for pick in (statistics.median, min, max))
    return f"{median} ({least} to {most})"


def write_workload(path: Path, exchanges: Iterable[tuple[str, Any, Sequence[Any]]]) -> Path:
    """Each is a model's name, a call and its outputs. A call with none must be rejected."""
    with path.open("wb") as file:
        for name, (args, kwargs), results in exchanges:
            outputs = Call("", 0, (), 0, results, {}).request.inputs
            request = Call(name, 0, (), 0, args, kwargs).request
            request.with_structure = False
            for part in (request, message("InferResponse")(outputs=outputs)):
                serialize_length_prefixed(part, file)
    return path


def generate(generator: Path, address: str, workload: Path, **options: float | str) -> Any:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    report = json.loads(subprocess.check_output([generator, address, workload, *flags]))
    if report["outcomes"].keys() & {"wrong", "failed"}:
        raise RuntimeError(f"bad replies: {report['outcomes']}")
    return report


def family(pid: int) -> list[Path]:
    """The /proc folders of a process and its children."""
    members = [Path(f"/proc/{pid}")]
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # It may have ended.
            if f"\nPPid:\t{pid}\n" in (process / "status").read_text():
                members.append(process)
    return members


def cpu_seconds(pid: int) -> float:
    """From the processes' own clocks, since /proc counts in hundredths of a second."""
    total, clock = 0.0, ctypes.c_int()
    for process in family(pid):
        ctypes.CDLL(None).clock_getcpuclockid(int(process.name), ctypes.byref(clock))
        total += time.clock_gettime(clock.value)
    return total


def memory_mb(pid: int) -> float:
    """The processes map the same files, so those count once."""
    statuses = [(process / "status").read_text() for process in family(pid)]
    own, shared = (
        [sum(map(int, re.findall(rf"Rss(?:{kinds}):\s+(\d+)", text))) for text in statuses]
        for kinds in ("Anon", "File|Shmem")
    )
    return (sum(own) + max(shared)) * 1024 / 1e6
