"""Measures how far one output is from what eager PyTorch gives."""

import dataclasses
import math

import torch

# By the least precise dtype in the model. Eager PyTorch rounds after each operator and a fused
# kernel only at its end, so correct results differ by several roundings.
TOLERANCES = {torch.bfloat16: 5e-2, torch.float16: 1e-2, torch.float32: 1e-3}

_CHUNK = 2**20  # Elements. It bounds the memory that a large output takes as float64.


@dataclasses.dataclass(frozen=True)
class Difference:
    """The errors of an output's elements, each as a multiple of the margin that it is allowed."""

    worst: float
    total: float
    description: str = ""

    @property
    def too_large(self) -> bool:
        return self.worst > 1


def difference(got: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> Difference:
    """Only floats have a margin: `tolerance` times their own size plus the typical size."""
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        text = f"is {_kind(got)}, but eager PyTorch gives {_kind(wanted)}"
        return Difference(math.inf, math.inf, text)
    shape, got, wanted = wanted.shape, got.flatten(), wanted.flatten()
    inexact = wanted.is_floating_point() or wanted.is_complex()
    typical = typical_size(wanted) if inexact else 0.0
    worst, place, total, count = 0.0, 0, 0.0, 0
    for start in range(0, len(wanted), _CHUNK):
        a, b = got[start : start + _CHUNK], wanted[start : start + _CHUNK]
        errors = _float_errors(a, b, tolerance, typical) if inexact else 2.0 * (a != b)
        total += float(errors.sum())
        count += int((errors > 1).sum())
        if float(errors.max()) > worst:
            worst, place = float(errors.max()), start + int(errors.argmax())
    if count == 0:
        return Difference(worst, total)
    index = [place // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
    spec = ".6g" if inexact else ""
    return Difference(
        worst,
        total,
        f"differs in {count} of {len(wanted)} elements: at {index} the package gives "
        f"{got[place].item():{spec}} and eager PyTorch gives {wanted[place].item():{spec}}",
    )


def _float_errors(
    got: torch.Tensor, wanted: torch.Tensor, tolerance: float, typical: float
) -> torch.Tensor:
    smallest = torch.finfo(wanted.dtype).tiny  # Kernels may flush anything below it to zero.
    got, wanted = _widen(got), _widen(wanted)
    errors = (got - wanted).abs() / (tolerance * (wanted.abs() + typical) + smallest)
    same = (got == wanted) | (got.isnan() & wanted.isnan())
    return errors.nan_to_num(nan=math.inf, posinf=math.inf).masked_fill(same, 0)


def typical_size(values: torch.Tensor) -> float:
    """The median size, with a limit on repeats so that a mask full of -1e9 cannot decide it."""
    sizes = _widen(values[:: len(values) // _CHUNK | 1]).abs()
    sizes, counts = torch.unique(sizes[sizes.isfinite()], return_counts=True)
    # Counting each size once would not do: bfloat16 has so few that the common ones all repeat.
    sizes = sizes.repeat_interleave(counts.clamp(max=max(len(sizes) // 4, 1)))
    return float(sizes.median()) if len(sizes) else 0.0


def _widen(values: torch.Tensor) -> torch.Tensor:
    return values.to(torch.complex128 if values.is_complex() else torch.float64)


def _kind(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
