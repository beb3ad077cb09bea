"""What the benchmarks under load share.

The server has one core and the load generator another. Settings take turns within each round, and
every reply is compared with eager PyTorch.
"""

import argparse
import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch.utils import _pytree as pytree

from bench.load import generate, write_workload
from tests.e2e.harness import Server, write_manifest
from tests.models.case import expected

SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
PADS = {"input_ids": {"pad": 0}, "attention_mask": {"pad": 0}}
CALLERS = 64


@dataclasses.dataclass
class Rig:
    generator: Path
    folder: Path
    rounds: int

    @contextlib.contextmanager
    def serving(self, *entries: Any) -> Iterator[list[Any]]:
        """A server for each entry. Children take their core from this process."""
        with contextlib.ExitStack() as stack:
            os.sched_setaffinity(0, {SERVER_CORE})
            servers = [stack.enter_context(Server(write_manifest(self.folder, e))) for e in entries]
            os.sched_setaffinity(0, {CLIENT_CORE})
            yield servers

    def load(self, server: Any, workload: Path, **options: float) -> Any:
        return generate(self.generator, server.address, workload, **options)

    def workload(self, name: str, case: Any, calls: Sequence[Any]) -> Path:
        """A call that eager PyTorch fails on with an IndexError must be rejected."""

        def results(call: Any) -> Any:
            with contextlib.suppress(IndexError):
                return pytree.tree_leaves(expected(case, call))
            return []

        return write_workload(self.folder / name, ((case.__name__, c, results(c)) for c in calls))


@contextlib.contextmanager
def rig_from_arguments(description: str) -> Iterator[Rig]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("generator", type=Path, help="the load_generator binary")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        yield Rig(options.generator, Path(folder), options.rounds)
