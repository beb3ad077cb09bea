"""Compiles the networks of an export, in the fastest dtype that gives right answers."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch._inductor.codegen.cpp import CppKernel
from torch.nn.attention import SDPBackend, sdpa_kernel

from aotiserve._export import known_answers
from aotiserve._export.check import summarise
from aotiserve._export.difference import TOLERANCES, typical_size
from aotiserve._export.examples import resize
from aotiserve._export.helper import MAX_LOSS, export
from aotiserve._export.known_answers import Examiner
from aotiserve._export.loading import load
from aotiserve._export.metadata import amend
from aotiserve._hub import ExportError, GpuError, WrongOnGpu
from aotiserve._hub.options import Options
from aotiserve._hub.progress import say, stage
from aotiserve._hub.recipe import Network, Recipe
from aotiserve._hub.trial import FLOAT32_TOLERANCE, Mismatch, Tensors, Trial, distance

# The distance between two answers, as a share of the longest answer.
_TOLERANCES = {"float32": FLOAT32_TOLERANCE, "float16": 0.03, "bfloat16": 0.15, "int8": MAX_LOSS}
_TF32_TOLERANCE = 0.01  # A GPU's convolutions round float32 to fewer digits.
# A GPU's kernels are tuned at the example's size. The length is no multiple of 8, so that the
# compiler cannot count on that.
_GPU_ROWS, _GPU_LENGTH = 32, 127


@dataclasses.dataclass(frozen=True)
class Made:
    """A recipe whose packages are written."""

    recipe: Recipe
    options: Options  # With the dtype that was chosen.
    # For each network's role and output, the most that a value is off, as the server measures it.
    rounding: Mapping[str, Mapping[str, float]]


@dataclasses.dataclass(frozen=True)
class Packager:
    """Writes the packages into `folder`."""

    folder: Path
    # In float32 on the CPU, so that neither a dtype nor a GPU judges itself. It has been compared
    # with the library, and each package is compared with its runs.
    reference: Trial
    load_recipe: Callable[[Options], Recipe]

    def make(self, options: Options) -> Made:
        if options.device == "cuda":
            return self._make_for_gpu(options)
        is_loaded = options.loaded_in == "float32"
        recipe = self.reference.recipe if is_loaded else self.load_recipe(options)
        try:
            return self._attempt(recipe, options)
        except Mismatch as mismatch:
            if options.precision:
                raise ExportError(
                    f"{mismatch}. Export it in float32, or raise --max-loss"
                ) from None
        say("They differ, so it is compiled again without optimisations")
        return self._attempt(recipe, options, optimize=False)

    def _make_for_gpu(self, options: Options) -> Made:
        failures: list[Exception] = []
        choices = _choices(options)
        for choice, optimize in [*((each, True) for each in choices), (choices[-1], False)]:
            if failures:
                how = "" if optimize else " without optimisations"
                say(f"Trying {choice.dtype}{how}, since {_explain(failures[-1])}")
            try:
                return self._attempt(self.load_recipe(choice), choice, optimize)
            except Exception as error:
                if "out of memory" in str(error):
                    raise GpuError("it has no room for the model") from error
                if "busy or unavailable" in str(error):
                    raise GpuError("it admits one process, and another program has it") from error
                failures.append(error.with_traceback(None))  # That holds the weights.
            if len(failures) == 2 and _explain(failures[0]) == _explain(failures[1]):
                break  # The dtype is not the cause.
        if not isinstance(failures[-1], Mismatch):
            raise GpuError(f"the export for it failed: {_explain(failures[-1])}") from failures[-1]
        raise WrongOnGpu(f"the model gives wrong answers on it: {failures[-1]}")

    def _attempt(self, recipe: Recipe, options: Options, optimize: bool = True) -> Made:
        rounding = {}
        for network, original in zip(recipe.networks, self.reference.recipe.networks, strict=True):
            what = "it" if len(recipe.networks) == 1 else f"its {network.role}"
            with stage(3, f"Compiling {what} for {options.device} in {options.compiled_in}"):
                self._compile(network, options, optimize)
            with stage(4, f"Comparing {what} with the original library"):
                package = load(self.folder / network.file)
                rounding[network.role] = self._compare(network, package, options)
                self._add_known_answers(original, package.loader, options)
        return Made(recipe, options, rounding)

    def _calls(self, network: Network, options: Options) -> list[Tensors]:
        runs = self.reference.runs[network.role]
        return [{name: x.to(options.device) for name, x in call.items()} for call, _ in runs]

    def _compile(self, network: Network, options: Options, optimize: bool) -> None:
        example, *samples = self._calls(network, options)
        rows, *sizes = next(iter(example.values())).shape[: 1 + len(network.axes)]
        if options.device == "cuda":
            rows = min(_GPU_ROWS, network.max_batch_size)
            sizes = [min(_GPU_LENGTH, network.axes[0].most - 1)] if network.lengths else sizes
        example = _resized(example, [max(rows, 2), *sizes])  # A size of 1 would be compiled in.
        dims = [torch.export.Dim("batch", max=network.max_batch_size)]
        dims += [torch.export.Dim(x.name, min=x.least, max=x.most) for x in network.axes]
        # In float32, torch 2.11's fused attention on a GPU cannot be traced for every length.
        is_plain = options.device == "cuda" and not optimize
        attention = sdpa_kernel(SDPBackend.MATH) if is_plain else contextlib.nullcontext()
        sizes_proven = (
            _sizes_checked_later()
            if network.axes and not network.lengths
            else contextlib.nullcontext()
        )
        with (
            attention,
            sizes_proven,
            _sums_of_any_length(),
            warnings.catch_warnings(record=True) as notices,
        ):
            warnings.filterwarnings("always", module="aotiserve")
            export(
                network.module,
                self.folder / network.file,
                kwargs=example,
                dynamic_shapes={name: dict(enumerate(dims)) for name in example},
                optimize=optimize,
                precision=options.precision,
                cpu=options.cpu,
                samples=[x for call in samples for x in _batches(call, network.max_batch_size)],
                # Our own comparison follows, and tries more sizes than the helper's.
                check=False,
                max_loss=math.inf,
            )
        for notice in notices:
            say(f"Warning: {notice.message}")

    def _compare(self, network: Network, package: Any, options: Options) -> dict[str, float]:
        dtype = options.compiled_in
        tolerance = max(_TOLERANCES[dtype], _TF32_TOLERANCE if options.device == "cuda" else 0)
        if options.max_loss is not None and dtype != "float32":
            tolerance = options.max_loss
        calls = self._calls(network, options)
        answers = [package(**x) for call in calls for x in _batches(call, network.max_batch_size)]
        originals = [outputs for _, outputs in self.reference.runs[network.role]]
        rounding, largest = {}, 0.0
        for name in originals[0]:
            got, wanted = _as_rows(answers, name), _as_rows(originals, name)
            far = np.nan_to_num(distance(got.numpy(), wanted.numpy()), nan=math.inf)
            if far > tolerance:
                how = f"by {far:.2%}, where rounding explains {tolerance:.1%}"
                raise Mismatch(
                    f'its "{name}" in {dtype} differs from that of the original library '
                    f"{how if got.isfinite().all() else 'by NaN or infinity'}"
                )
            largest = max(largest, float(far))
            rounding[name] = known_answers.error(got, wanted, typical_size(wanted[wanted != 0]))
        say(
            f"It is compiled in {dtype}, and the largest difference is {largest:.1e} of an "
            "answer's size"
        )
        return rounding

    def _add_known_answers(self, original: Network, loader: Any, options: Options) -> None:
        dtype, file = options.compiled_in, self.folder / original.file
        precision = (
            torch.float32 if (options.device, dtype) == ("cpu", "float32") else torch.float16
        )
        if dtype in ("bfloat16", "int8"):
            precision = torch.bfloat16
        loss = options.max_loss or (MAX_LOSS if options.int8 else TOLERANCES[precision])
        examiner = Examiner(
            original.module, loader.boxed_run, precision, loss if dtype != "float32" else 0
        )
        example = self._calls(original, options)[0]

        def mark(shortest: int) -> known_answers.Marks:
            shapes = (
                [rows, *(min(max(n, shortest) + x.least - 1, x.most) for x in original.axes)]
                for rows, n in known_answers.SIZES
            )
            answers = (examiner.ask(((), _resized(example, shape))) for shape in shapes)
            return examiner.mark(list(filter(None, answers)))

        if (marks := mark(shortest=1)).wrong and original.lengths:
            marks = mark(shortest=2)
            amend(file, from_two=["length"])
        if marks.wrong:
            raise Mismatch(
                f"in {dtype} it differs from the original library for inputs of "
                f"{marks.wrong[0].describe()}"
            )
        known_answers.write(file, marks.right, marks.margins)


def _resized(call: Tensors, start: list[int]) -> Tensors:
    """On the CPU, so that no kernel of the GPU has a part in it."""
    return {
        name: resize(x.cpu(), [*start, *x.shape[len(start) :]]).to(x.device)
        for name, x in call.items()
    }


def _batches(call: Tensors, rows: int) -> Iterator[Tensors]:
    for parts in zip(*(torch.split(x, rows) for x in call.values()), strict=True):
        yield dict(zip(call, parts, strict=True))


def _as_rows(answers: list[Tensors], name: str) -> torch.Tensor:
    """An output of several runs, in one matrix. Zeros fill up the shorter rows."""
    rows = [row.cpu().reshape(-1) for answer in answers for row in answer[name]]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)


def _sizes_checked_later() -> contextlib.AbstractContextManager[Any]:
    """Torch cannot prove even plain facts about a size after a convolution's stride.

    It fails for that, unless it may leave them to the package and the server.
    """
    lenient = functools.partial(
        torch.export.export, prefer_deferred_runtime_asserts_over_guards=True
    )
    return mock.patch.object(torch.export, "export", lenient)


def _sums_of_any_length() -> contextlib.AbstractContextManager[Any]:
    """Inductor adds over 4096 floats more carefully, so it compiles for only one side of that.

    No model here adds enough of them to need the care.
    """
    return mock.patch.object(
        CppKernel, "need_use_acc_helper", lambda _, kind, *args, **kwargs: kind == "welford_reduce"
    )


def _choices(options: Options) -> list[Options]:
    """A dtype that nobody asked for must come as close to the library as float16 has to."""
    if options.dtype:
        return [options]
    has_bfloat16 = torch.cuda.get_device_capability() >= (8, 0)
    max_loss = _TOLERANCES["float16"] if options.max_loss is None else options.max_loss
    dtypes = ["float16", *["bfloat16"] * has_bfloat16, "float32"]
    return [dataclasses.replace(options, dtype=dtype, max_loss=max_loss) for dtype in dtypes]


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, ExportError) else summarise(error)
