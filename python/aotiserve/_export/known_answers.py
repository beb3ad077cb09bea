"""Stores a few calls in a package, with eager PyTorch's outputs, for the server to check at load.

docs/exporting.md has the format.
"""

import contextlib
import dataclasses
import io
import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from aotiserve._export.check import snapshot
from aotiserve._export.difference import TOLERANCES, typical_size
from aotiserve._export.examples import Arguments, copy_model, copy_tensors, tensors_of
from aotiserve._export.rounding import RoundingNoise

# Rows, and every other dynamic size. They are small, since the server runs them at each start.
SIZES = ((1, 1), (2, 11))

_FILE = "aotiserve_known_answers.npz"
_MOST_BYTES = 16 << 20  # Of one answer.
_OVER_MEASURED = 3  # Another machine or batch rounds differently, but about as much.
_OVER_TOLERANCE = 10  # A package that is further off than this is wrong.
_DISTURBED_RUNS = 4
_ROUNDING_FACTOR = 4  # By which a package may round further than those runs.


@dataclasses.dataclass
class Answer:
    call: Arguments
    outputs: dict[int, torch.Tensor]  # By leaf, on the CPU.

    def describe(self) -> str:
        return ", ".join(str(list(x.shape)) for x in tensors_of(self.call))


@dataclasses.dataclass
class Marks:
    right: list[Answer]
    wrong: list[Answer]
    margins: dict[int, float]  # For each leaf, how far from a right answer a server may be.


@dataclasses.dataclass(frozen=True)
class Examiner:
    """Holds a package to the answers of eager PyTorch."""

    model: torch.nn.Module  # It is on `device`.
    run_package: Callable[[list[torch.Tensor]], Sequence[Any]]
    precision: torch.dtype  # The least that the package computes in.
    loss: float = 0  # The difference that a lower precision than `model`'s was allowed to make.
    device: str | None = "cpu"  # With None, each tensor stays where it is.
    is_stateful: bool = False  # Then `run_package` too must start afresh each time.

    def ask(self, call: Arguments) -> Answer | None:
        """None if the model refuses `call`, or draws random numbers."""
        model = copy_model(self.model) if self.is_stateful else self.model
        with contextlib.suppress(Exception), torch.random.fork_rng(devices=[]):
            before = torch.get_rng_state()
            outputs = _run_eager(model, call, self.device)
            if torch.equal(before, torch.get_rng_state()):
                return Answer(call, outputs)
        return None

    def mark(self, answers: Sequence[Answer], limits: Mapping[int, float] | None = None) -> Marks:
        """`limits` narrows the difference that each leaf may have."""
        typical = _typical_sizes(answers)
        marks = Marks([], [], dict.fromkeys(typical, TOLERANCES[self.precision]))
        widest = _OVER_TOLERANCE * max(TOLERANCES[self.precision], self.loss)
        most = {leaf: min(widest, (limits or {}).get(leaf, widest)) for leaf in typical}
        for answer in answers:
            try:
                got = list(map(snapshot, self.run_package(tensors_of(copy_tensors(answer.call)))))
            except RuntimeError:
                marks.wrong.append(answer)
                continue
            outputs = {
                leaf: wanted.to(own.dtype)  # A Python number has no dtype of its own.
                for leaf, own in enumerate(got)
                if own is not None and (wanted := answer.outputs.get(leaf)) is not None
                if wanted.is_floating_point() or not self.loss
            }
            errors = {leaf: error(got[leaf], x, typical[leaf]) for leaf, x in outputs.items()}
            # Integers must be equal, so none may stay that another machine could round otherwise.
            doubted = {leaf: math.inf for leaf, x in outputs.items() if not x.is_floating_point()}
            doubted |= {leaf: x for leaf, x in errors.items() if x > most[leaf]}
            for leaf in self._unstable(answer, doubted, typical):
                del outputs[leaf], errors[leaf]
            if any(x > most[leaf] for leaf, x in errors.items()):
                marks.wrong.append(answer)
            elif outputs:
                marks.right.append(Answer(answer.call, outputs))
                for leaf, found in errors.items():
                    marks.margins[leaf] = max(marks.margins[leaf], _OVER_MEASURED * found)
        return marks

    def _unstable(
        self, answer: Answer, errors: Mapping[int, float], typical: Mapping[int, float]
    ) -> set[int]:
        """The leaves that rounding alone moves about as far as `errors`, as in a near tie."""
        found: set[int] = set()
        # A lower precision has had its allowance already.
        for seed in range(_DISTURBED_RUNS if errors and not self.loss else 0):
            disturbed, call = copy_model(self.model), _moved(answer.call, self.device)
            RoundingNoise(self.precision, seed).add_to(disturbed, tensors_of(call))
            with contextlib.suppress(Exception):
                moved = _run_eager(disturbed, call, self.device)
                for leaf, far in errors.items():
                    if (
                        _ROUNDING_FACTOR * error(moved[leaf], answer.outputs[leaf], typical[leaf])
                        >= far
                    ):
                        found.add(leaf)
        return found


def write(package: Path, answers: Sequence[Answer], margins: dict[int, float]) -> None:
    answers = list(filter(_can_be_stored, answers))
    typical = _typical_sizes(answers)
    arrays: dict[str, Any] = {}
    for number, answer in enumerate(answers):
        for position, tensor in enumerate(tensors_of(answer.call)):
            arrays[f"{number}/input/{position}"] = _to_numpy(tensor)
        for leaf, tensor in answer.outputs.items():
            arrays[f"{number}/output/{leaf}"] = _to_numpy(tensor)
            arrays[f"{number}/margin/{leaf}"] = np.array([margins[leaf], typical[leaf]])
    if not arrays:
        return
    np.savez(file := io.BytesIO(), **arrays)
    with zipfile.ZipFile(package, "a") as archive:
        folders = (PurePosixPath(name).parent for name in archive.namelist())
        folder = next(folder for folder in folders if folder.match("data/aotinductor/model"))
        archive.writestr(zipfile.ZipInfo(str(folder / _FILE)), file.getvalue())


def _can_be_stored(answer: Answer) -> bool:
    tensors = tensors_of([answer.call, answer.outputs])
    has_float8 = any(x.is_floating_point() and x.element_size() == 1 for x in tensors)
    return sum(x.nbytes for x in tensors) <= _MOST_BYTES and not has_float8


def _run_eager(model: torch.nn.Module, call: Arguments, device: Any) -> dict[int, torch.Tensor]:
    args, kwargs = _moved(call, device)
    leaves = map(snapshot, pytree.tree_leaves(model(*args, **kwargs)))
    return {leaf: x for leaf, x in enumerate(leaves) if x is not None}


def _moved(call: Arguments, device: Any) -> Arguments:
    """A copy, since a model may write to its input. With no `device`, each tensor keeps its own."""
    moved: Arguments = pytree.tree_map_only(torch.Tensor, lambda x: x.to(device, copy=True), call)
    return moved


def _typical_sizes(answers: Sequence[Answer]) -> dict[int, float]:
    """Over all the answers, since a lone score may be near 0 by chance."""
    values: dict[int, list[torch.Tensor]] = {}
    for answer in answers:
        for leaf, tensor in answer.outputs.items():
            values.setdefault(leaf, []).append(tensor.double()[tensor.double() != 0])
    return {leaf: typical_size(torch.cat(parts)) for leaf, parts in values.items()}


def error(got: Any, wanted: torch.Tensor, typical: float) -> float:
    """As the server measures it."""
    if got.shape != wanted.shape or not wanted.is_floating_point():
        return 0 if torch.equal(got, wanted) else math.inf
    got, wanted = got.double(), wanted.double()
    errors = (got - wanted).abs() / (torch.minimum(got.abs(), wanted.abs()) + typical)
    errors = errors[(got != wanted) & ~(got.isnan() & wanted.isnan())]
    return float(errors.nan_to_num(math.inf, math.inf).max()) if len(errors) else 0


def _to_numpy(tensor: torch.Tensor) -> Any:
    tensor = tensor.cpu().contiguous()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
