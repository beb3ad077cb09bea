"""Tells the user which stage of an export is running, and for how long."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from aotiserve._hub import GpuError, NoGpu

_STAGES = 4
_REMINDER_SECONDS = 20


def say(text: str) -> None:
    print(f"      {text}", file=sys.stderr, flush=True)


def say_cpu_is_used(why: GpuError) -> None:
    if not isinstance(why, NoGpu):
        print(f"Using the CPU and not the GPU, since {why}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def stage(number: int, title: str) -> Iterator[None]:
    print(f"[{number}/{_STAGES}] {title}", file=sys.stderr, flush=True)
    start, over = time.monotonic(), threading.Event()

    def remind() -> None:
        while not over.wait(_REMINDER_SECONDS):
            say(f"{time.monotonic() - start:.0f} s so far")

    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        over.set()
