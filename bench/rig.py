"""What the benchmarks under load share.

The server has one core and the load generator another. Settings take turns within each round, and
every reply is compared with eager PyTorch.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.proto import serialize_length_prefixed  # type: ignore[import-not-found]
from torch.utils import _pytree as pytree

from aotiserve._call import Call
from aotiserve._messages import message
from tests.e2e.harness import Server, write_manifest
from tests.models.case import expected
from tests.models.pretrained import SENTENCES, MiniLM, tokenizer

SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
PADS = {"input_ids": {"pad": 0}, "attention_mask": {"pad": 0}}
CALLERS = 64


def texts(count: int, **options: Any) -> list[Any]:
    """Calls with one to six sentences each, which is 4 to about 60 tokens."""
    rng = random.Random(0)
    drawn = (" ".join(rng.choices(SENTENCES, k=rng.randint(1, 6))) for _ in range(count))
    tokenize = tokenizer(MiniLM.name)
    return [
        ((), dict(tokenize(text, return_token_type_ids=False, return_tensors="pt", **options)))
        for text in drawn
    ]


def spread(values: Sequence[float], digits: int = 2) -> str:
    median, least, most = (f"{pick(values):.{digits}f}" for pick in (statistics.median, min, max))
    return f"{median} ({least} to {most})"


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
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        report = json.loads(
            subprocess.check_output([self.generator, server.address, workload, *flags])
        )
        if report["outcomes"].keys() & {"wrong", "failed"}:
            raise RuntimeError(f"bad replies: {report['outcomes']}")
        return report

    def workload(self, name: str, case: Any, calls: Sequence[Any]) -> Path:
        """A call that eager PyTorch fails on with an IndexError must be rejected."""
        with (self.folder / name).open("wb") as file:
            for args, kwargs in calls:
                results = []
                with contextlib.suppress(IndexError):
                    results = pytree.tree_leaves(expected(case, (args, kwargs)))
                outputs = Call("", 0, (), 0, results, {}).request.inputs
                request = Call(case.__name__, 0, (), 0, args, kwargs).request
                for part in (request, message("InferResponse")(outputs=outputs)):
                    serialize_length_prefixed(part, file)
        return self.folder / name


@contextlib.contextmanager
def rig_from_arguments(description: str) -> Iterator[Rig]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("generator", type=Path, help="the load_generator binary")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        yield Rig(options.generator, Path(folder), options.rounds)
