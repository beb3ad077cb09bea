"""Runs an export in this process, and compares it with the model's own library."""

import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from aotiserve._export.difference import typical_size
from aotiserve._export.helper import MAX_LOSS
from aotiserve._export.known_answers import error
from aotiserve._hub import ExportError
from aotiserve._hub.options import Options
from aotiserve._hub.recipe import Arrays, Recipe, Step

# The distance between two answers, as a share of the longest answer. For embeddings, 0.001 is a
# cosine of 0.9999995.
TOLERANCES = {"float32": 0.001, "float16": 0.03, "bfloat16": 0.15, "int8": MAX_LOSS}
_TF32_TOLERANCE = 0.01  # A GPU's convolutions round float32 to fewer digits.


class Mismatch(ExportError):
    """The answers are not the library's. Its text is a clause."""


def load_step(step: Step, folder: Path) -> Callable[..., Arrays]:
    """The copy in `folder`, as the server builds it."""
    built: Callable[..., Arrays] = runpy.run_path(str(folder / step.script))[step.class_name]()
    return built


def model_arguments(recipe: Recipe, prepared: Arrays, device: str) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(prepared[name]).to(device) for name in recipe.model_inputs}


def compare(
    recipe: Recipe,
    folder: Path,
    model: Callable[..., Any],
    originals: Sequence[NDArray[Any]],
    options: Options,
) -> tuple[float, float]:
    """The largest difference from `originals`, which answer the samples: in a row, and a value."""
    prepare = load_step(recipe.prepare, folder)
    answers = [
        model(**model_arguments(recipe, prepare(**sample), options.device))[recipe.output].cpu()
        for sample in recipe.samples
    ]
    got, wanted = np.concatenate(answers), np.concatenate(originals)
    if got.shape != wanted.shape:
        raise Mismatch(f"its {recipe.output} has the shape {got.shape}, and not {wanted.shape}")
    got, wanted = got.reshape(len(got), -1), wanted.reshape(len(wanted), -1)
    distance = np.linalg.norm(got - wanted, axis=1).max()
    difference = float(distance / max(np.linalg.norm(wanted, axis=1).max(), 1e-30))
    dtype = options.compiled_in
    tolerance = max(TOLERANCES[dtype], _TF32_TOLERANCE if options.device == "cuda" else 0)
    if options.max_loss is not None and dtype != "float32":
        tolerance = options.max_loss
    if not difference <= tolerance:  # NaN fails too.
        how = f"by {difference:.2%}, where rounding explains {tolerance:.1%}"
        raise Mismatch(
            f'its "{recipe.output}" in {dtype} differs from that of the original library '
            f"{how if np.isfinite(got).all() else 'by NaN or infinity'}"
        )
    values = torch.from_numpy(wanted)
    return difference, error(torch.from_numpy(got), values, typical_size(values))
