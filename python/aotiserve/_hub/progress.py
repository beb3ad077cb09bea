"""Tells the user which stage of an export is running, and for how long."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

_REMINDER_SECONDS = 20


def say(text: str) -> None:
    print(f"      {text}", file=sys.stderr, flush=True)


class Progress:
    def __init__(self, stages: int) -> None:
        self._stages = stages
        self._started = 0

    @contextlib.contextmanager
    def stage(self, title: str) -> Iterator[None]:
        self._started += 1
        print(f"[{self._started}/{self._stages}] {title}", file=sys.stderr, flush=True)
        start, over = time.monotonic(), threading.Event()

        def remind() -> None:
            while not over.wait(_REMINDER_SECONDS):
                say(f"{time.monotonic() - start:.0f} s so far")

        threading.Thread(target=remind, daemon=True).start()
        try:
            yield
        finally:
            over.set()
