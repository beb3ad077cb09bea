"""Compares a freshly compiled package with the eager model that it came from."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from aotiserve._export.cpu import PORTABLE_CPU
from aotiserve._export.difference import TOLERANCES, Difference, difference
from aotiserve._export.examples import (
    Arguments,
    copy_model,
    copy_tensors,
    tensors_of,
    traced_inputs,
    traced_tensors,
)
from aotiserve._export.gpu import BASELINE_CPU, gpus_of
from aotiserve._export.loading import load
from aotiserve._export.rounding import RoundingNoise
from aotiserve._export.sizes import resized_examples

# A difference is put down to rounding if eager PyTorch, disturbed by RoundingNoise, moves a
# quarter as far in one of this many runs.
_DISTURBED_RUNS = 8
_ROUNDING_FACTOR = 4

# The leaves of one result under their names. None stands for a leaf that holds no numbers.
_Outputs = list[tuple[str, torch.Tensor | None]]


@dataclasses.dataclass
class CheckResult:
    mismatch: str | None = None  # How the package is wrong.
    gaps: list[str] = dataclasses.field(default_factory=list)  # What was not checked, and why.
    cannot_run: bool = False  # One of the gaps is that the package fails here.
    has_run: bool = False  # Both it and eager PyTorch have.


def check_package(
    package: Path,
    model: torch.nn.Module,
    program: ExportedProgram,
    example: Arguments,
    configs: Mapping[str, Any],
) -> CheckResult:
    """Runs both on `example` and at a second size. `program` and `configs` made `package`.

    It changes neither the model, the example nor the state of torch's random numbers.
    """
    if reason := why_unsafe_to_run(program, configs):
        return CheckResult(gaps=[reason])
    result = CheckResult()
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=gpus_of(program)):
            _Check(model, program, result).run(package, example)
    except Exception as error:  # That the check cannot run here is no evidence against a package.
        result.gaps.append(summarise(error))
    return result


class _CannotCheck(Exception):
    """Its text says which step failed."""


@contextlib.contextmanager
def _step(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _CannotCheck(f"{failure} ({summarise(error)})") from error


class _Check:
    """Each side runs the same calls in the same order, so buffers that they write stay in step."""

    def __init__(
        self, model: torch.nn.Module, program: ExportedProgram, result: CheckResult
    ) -> None:
        self._model = model
        self._program = program
        self._result = result
        self._gpus = gpus_of(program)
        self._precision = precision_of(program)
        self._tolerance = TOLERANCES[self._precision]
        self._calls: list[Arguments] = []

    def run(self, package: Path, example: Arguments) -> None:
        # Eager goes first: it raises on a bad index, where a compiled kernel aborts the process.
        before = self._random_state()
        wanted = self._choose_calls(example)
        is_random = self._random_state() != before
        self._result.cannot_run = True
        results = list(self._run_package(package))
        self._result.cannot_run, self._result.has_run = False, True
        for number, got in enumerate(results):
            for leaf, (name, want) in enumerate(wanted[number]):
                if want is None or not (found := self._compare(got[leaf], want)).too_large:
                    continue
                text = f"{name} {found.description}, for {self._sizes(number)}"
                if is_random:
                    self._result.gaps.append("the model draws random numbers; is it in eval mode?")
                    return
                if not self._is_rounding(found, want, number, leaf):
                    self._result.mismatch = text
                    return
                self._result.gaps.append(f"{text}, but rounding moves eager PyTorch as far")

    def _choose_calls(self, example: Arguments) -> list[_Outputs]:
        """Settles on the calls that eager PyTorch accepts, and returns its results."""
        failure = None
        for second in resized_examples(self._program, example):
            self._calls = [example, second]
            try:
                return self._run_eager(self._copy_model(), self._calls)
            except _CannotCheck as error:
                failure = str(error)
        self._calls = [example]
        wanted = self._run_eager(self._copy_model(), self._calls)
        if failure:
            self._result.gaps.append(f"only the example's size was compared, since {failure}")
        return wanted

    def _copy_model(self) -> torch.nn.Module:
        with _step("the model cannot be copied"):
            return copy_model(self._model)

    def _run_eager(self, model: torch.nn.Module, calls: Sequence[Arguments]) -> list[_Outputs]:
        results = []
        for number, (args, kwargs) in enumerate(map(copy_tensors, calls)):
            with _step(f"eager PyTorch fails on {self._sizes(number)}"):
                leaves = _named_leaves(model(*args, **kwargs))
                results.append([(name, snapshot(value)) for name, value in leaves])
        return results

    def _run_package(self, package: Path) -> Iterator[list[torch.Tensor | None]]:
        with _step("torch cannot load it here"):
            loader = load(package, self._gpus).loader
        for number, call in enumerate(self._calls):
            with _step(f"it fails on {self._sizes(number)}"):
                outputs = [snapshot(x) for x in loader.boxed_run(tensors_of(copy_tensors(call)))]
            yield outputs

    def _compare(self, got: torch.Tensor | None, wanted: torch.Tensor) -> Difference:
        if got is None:
            return Difference(torch.inf, torch.inf, "is None, but not in eager PyTorch")
        if got.dim() == wanted.dim() == 0:  # A Python number has no dtype to agree with.
            common = torch.promote_types(got.dtype, wanted.dtype)
            got, wanted = got.to(common), wanted.to(common)
        return difference(got, wanted, self._tolerance)

    def _is_rounding(self, found: Difference, wanted: torch.Tensor, number: int, leaf: int) -> bool:
        """No fixed margin suits a near tie in an argmax, or a sum that cancels to nothing."""
        moves = (self._compare(run[number][leaf][1], wanted) for run in self._disturbed_results)
        return any(
            found.worst <= _ROUNDING_FACTOR * move.worst
            and found.total <= _ROUNDING_FACTOR * move.total
            for move in moves
        )

    @functools.cached_property
    def _disturbed_results(self) -> list[list[_Outputs]]:
        results = []
        for seed in range(_DISTURBED_RUNS):
            model, calls = self._copy_model(), copy_tensors(self._calls)
            RoundingNoise(self._precision, seed).add_to(model, tensors_of(calls))
            with contextlib.suppress(_CannotCheck):
                results.append(self._run_eager(model, calls))
            del model  # One copy of the weights at a time.
        return results

    def _random_state(self) -> list[list[int]]:
        states = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, self._gpus)]
        return [state.tolist() for state in states]

    def _sizes(self, number: int) -> str:
        names = self._program.graph_signature.user_inputs
        leaves = pytree.tree_leaves(self._calls[number])
        shapes = ", ".join(
            f"{name} {list(leaf.shape)}"
            for name, leaf in zip(names, leaves, strict=True)
            if isinstance(leaf, torch.Tensor)
        )
        return f"the example {'resized to' if number else 'with'} {shapes or 'no tensors'}"


def why_unsafe_to_run(program: ExportedProgram, configs: Mapping[str, Any]) -> str | None:
    """Torch's loader accepts these packages, and then crashes the process or runs a compiler."""

    def setting(name: str) -> Any:
        group, key = name.split(".")
        return configs.get(name, getattr(getattr(torch._inductor.config, group), key, None))

    if setting("aot_inductor.package_constants_in_so") is False:
        return "its weights are not in its library"
    if setting("aot_inductor.package_cpp_only"):
        return "it holds only source code"
    if setting("cpp.march") not in (None, "", "native", BASELINE_CPU, PORTABLE_CPU):
        return "it was compiled for another CPU"
    if any(isinstance(value, torch.SymInt | torch.SymFloat) for value in traced_inputs(program)):
        return "one of its inputs is a dynamic Python number"
    return None


def precision_of(program: ExportedProgram) -> torch.dtype:
    """The least precise dtype that the model computes in, whatever it casts its results to."""
    dtypes = {x.dtype for x in traced_tensors(program)}
    if gpus_of(program):
        dtypes.add(torch.float16)  # cuDNN computes float32 as TF32, which has as few digits.
    return max(dtypes & TOLERANCES.keys(), key=TOLERANCES.__getitem__, default=torch.float32)


def _named_leaves(result: Any) -> list[tuple[str, Any]]:
    try:
        leaves = pytree.tree_leaves_with_path(result)
    except ValueError:  # A container was registered without names for its children.
        return [(f"output {i}", leaf) for i, leaf in enumerate(pytree.tree_leaves(result))]
    return [(f"output{pytree.keystr(path)}", leaf) for path, leaf in leaves]


def snapshot(value: Any) -> torch.Tensor | None:
    """A copy on the CPU, since an output may be a buffer that the next call writes to."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    return torch.tensor(value, device="cpu") if isinstance(value, int | float) else None


def summarise(error: Exception) -> str:
    line = str(error).strip().partition("\n")[0]
    return line if isinstance(error, _CannotCheck) else f"{type(error).__name__}: {line}"
