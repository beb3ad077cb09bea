"""Stores a few calls in a package, with eager PyTorch's outputs, for the server to check at load.

docs/known-answers.md has the format.
"""

import contextlib
import dataclasses
import io
import math
import zipfile
from collections.abc import Sequence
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


@dataclasses.dataclass
class Answer:
    call: Arguments
    outputs: dict[int, torch.Tensor]  # By leaf, on the CPU.


def ask_eager(
    model: torch.nn.Module, calls: Sequence[Arguments], device: Any = "cpu"
) -> list[Answer]:
    """Leaves out a call that `model` refuses, that is too large, or that draws random numbers."""
    answers: dict[Any, Answer] = {}
    for call in calls:
        shapes = tuple(x.shape for x in tensors_of(call))
        if shapes in answers:
            continue
        with contextlib.suppress(Exception), torch.random.fork_rng(devices=[]):
            before = torch.get_rng_state()
            outputs = _run_eager(model, call, device)
            size = sum(x.nbytes for x in tensors_of([call, outputs]))
            if size <= _MOST_BYTES and torch.equal(before, torch.get_rng_state()):
                answers[shapes] = Answer(call, outputs)
    return list(answers.values())


def leave_out_near_ties(
    model: torch.nn.Module, answers: Sequence[Answer], precision: torch.dtype
) -> None:
    """Integers must be equal, so only those stay that rounding does not change."""
    for seed in range(_DISTURBED_RUNS):
        if all(x.is_floating_point() for answer in answers for x in answer.outputs.values()):
            return
        disturbed, calls = copy_model(model), [_moved(answer.call, "cpu") for answer in answers]
        RoundingNoise(precision, seed).add_to(disturbed, tensors_of(calls))
        for answer, call in zip(answers, calls, strict=True):
            moved: dict[int, torch.Tensor] = {}
            with contextlib.suppress(Exception):
                moved = _run_eager(disturbed, call, "cpu")
            answer.outputs = {
                leaf: x
                for leaf, x in answer.outputs.items()
                if x.is_floating_point() or (leaf in moved and torch.equal(x, moved[leaf]))
            }


def add_to(
    package: Path, answers: Sequence[Answer], loader: Any, precision: torch.dtype, is_lossy: bool
) -> list[str]:
    """Stores the answers that `loader`, which runs the package, gives too. Describes the others.

    `is_lossy` says that the package computes in a lower precision than eager PyTorch did.
    """
    typical = _typical_sizes(answers)
    margins = dict.fromkeys(typical, TOLERANCES[precision])
    most = 1 if is_lossy else _OVER_TOLERANCE * TOLERANCES[precision]
    kept, missed = [], []
    for answer in answers:
        try:
            got = [snapshot(x) for x in loader.boxed_run(tensors_of(copy_tensors(answer.call)))]
        except RuntimeError:
            got = []
        outputs = {
            leaf: wanted.to(own.dtype)  # A Python number has no dtype of its own.
            for leaf, own in enumerate(got)
            if own is not None and (wanted := answer.outputs.get(leaf)) is not None
            if wanted.is_floating_point() or not is_lossy
        }
        errors = {leaf: _error(got[leaf], x, typical[leaf]) for leaf, x in outputs.items()}
        if not got or max(errors.values(), default=0) > most:
            missed.append(", ".join(str(list(x.shape)) for x in tensors_of(answer.call)))
        elif outputs:
            kept.append(Answer(answer.call, outputs))
            margins |= {leaf: max(margins[leaf], _OVER_MEASURED * x) for leaf, x in errors.items()}
    write(package, kept, margins)
    return [f"it differs from eager PyTorch for inputs of {shapes}" for shapes in missed]


def write(package: Path, answers: Sequence[Answer], margins: dict[int, float]) -> None:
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
            values.setdefault(leaf, []).append(tensor[tensor != 0].double())
    return {leaf: typical_size(torch.cat(parts)) for leaf, parts in values.items()}


def _error(got: Any, wanted: torch.Tensor, typical: float) -> float:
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
