"""The models that are compared, and their requests."""

import dataclasses
import functools
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from bench.load import write_workload
from bench.peers.runner import groups, merge
from tests.models import basic, large
from tests.models.case import eager, expected, export_all, package


@dataclasses.dataclass
class Work:
    case: Any
    make_calls: Callable[[], list[Any]]  # Each has one row.
    limit: int  # Rows in a run.
    seconds: float  # Of one measurement.
    device: str
    folder: Path
    padded: bool = False
    repeats: int = 1  # Of each round. Many short turns see through a noisy machine best.

    @property
    def name(self) -> str:
        return str(self.case.__name__)

    @property
    def package(self) -> Path:
        return Path(package(self.case, self.device))

    @functools.cached_property
    def calls(self) -> list[Any]:
        return self.make_calls()

    @functools.cached_property
    def results(self) -> list[Any]:
        return [pytree.tree_leaves(expected(self.case, call)) for call in self.calls]

    @property
    def inputs(self) -> dict[str, torch.Tensor]:
        args, kwargs = self.calls[0]
        return {f"input_{i}": arg for i, arg in enumerate(args)} | dict(kwargs)

    def workload(self, models: int = 1) -> Path:
        """Its requests go to the models "m0", "m1" and so on, in turn."""
        path = self.folder / f"{self.name}-{models}"
        names = [f"m{i % models}" for i in range(len(self.calls))]
        exchanges = zip(names, self.calls, self.results, strict=True)
        return path if path.exists() else write_workload(path, exchanges)

    def batches(self, rows: int, callers: int) -> Path:
        """The requests for `in_process`. Mixed lengths are grouped as if all callers waited."""
        arrays = [[x.numpy() for x in pytree.tree_leaves(call)] for call in self.calls]
        windows = [arrays[:rows]]
        if self.padded:
            arrays *= max(callers // len(arrays), 1)
            windows = [arrays[i : i + callers] for i in range(0, len(arrays), callers)]
        merged = [merge([w[i] for i in group]) for w in windows for group in groups(w, self.limit)]
        torch.save(merged, path := self.folder / "batches")
        return path


def single_rows(case: Any, count: int) -> Callable[[], list[Any]]:
    return lambda: [tuple(eager(case).call(1)) for _ in range(count)]


def texts(count: int, **options: Any) -> list[Any]:
    """Calls with one to six sentences each, which is 4 to about 60 tokens."""
    from tests.models.pretrained import SENTENCES, MiniLM, tokenizer

    rng = random.Random(0)
    drawn = (" ".join(rng.choices(SENTENCES, k=rng.randint(1, 6))) for _ in range(count))
    tokenize = tokenizer(MiniLM.name)
    return [
        ((), dict(tokenize(text, return_token_type_ids=False, return_tensors="pt", **options)))
        for text in drawn
    ]


def works(device: str, folder: Path) -> list[Work]:
    """A GPU's need no download, and nothing but torch."""
    work = functools.partial(Work, device=device, folder=folder)
    mlp = work(basic.Mlp, single_rows(basic.Mlp, 100), limit=64, seconds=0.4, repeats=4)
    if device == "cuda":
        cases = (large.BertBase, large.ResNet50)
        export_all([basic.Mlp, *cases], device)
        return [mlp, *(work(case, single_rows(case, 64), limit=32, seconds=2) for case in cases)]

    from tests.models.pretrained import MiniLM, ResNet18

    return [
        mlp,
        work(MiniLM, lambda: texts(64), limit=32, seconds=2, padded=True),
        work(ResNet18, single_rows(ResNet18, 8), limit=8, seconds=2),
    ]
