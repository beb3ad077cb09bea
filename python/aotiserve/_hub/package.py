"""Compiles a model into the package of an export, in the fastest dtype that gives right answers."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from aotiserve._export import known_answers
from aotiserve._export.check import load, summarise
from aotiserve._export.difference import TOLERANCES
from aotiserve._export.examples import resize
from aotiserve._export.helper import MAX_LOSS, export
from aotiserve._export.known_answers import Examiner
from aotiserve._export.metadata import amend
from aotiserve._hub import PACKAGE, ExportError, GpuError, WrongOnGpu, check
from aotiserve._hub.options import Options
from aotiserve._hub.progress import say, stage
from aotiserve._hub.recipe import Made, Recipe

# A GPU's kernels are tuned at the example's size. The length is no multiple of 8, so that the
# compiler cannot count on that.
_GPU_ROWS, _GPU_LENGTH = 32, 127

_Tensors = dict[str, torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Packager:
    """Writes the package into `folder`, which already holds the steps."""

    folder: Path
    reference: Recipe  # In float32 on the CPU, so that neither a dtype nor a GPU judges itself.
    originals: Sequence[NDArray[Any]]  # The library's answers to its samples.
    load_recipe: Callable[[Options], Recipe]

    def make(self, options: Options) -> Made:
        if options.device == "cuda":
            return self._make_for_gpu(options)
        recipe = self.reference if options.loaded_in == "float32" else self.load_recipe(options)
        try:
            return self._attempt(recipe, options)
        except check.Mismatch as mismatch:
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
        if not isinstance(failures[-1], check.Mismatch):
            raise GpuError(f"the export for it failed: {_explain(failures[-1])}") from failures[-1]
        raise WrongOnGpu(f"the model gives wrong answers on it: {failures[-1]}")

    def _attempt(self, recipe: Recipe, options: Options, optimize: bool = True) -> Made:
        prepare = check.load_step(recipe.prepare, self.folder)
        calls = [
            check.model_arguments(recipe, prepare(**x), options.device) for x in recipe.samples
        ]
        with stage(3, f"Compiling it for {options.device} in {options.compiled_in}"):
            self._compile(recipe, calls, options, optimize)
        with stage(4, "Comparing it with the original library"):
            package = load(self.folder / PACKAGE)
            difference, rounding = check.compare(
                recipe, self.folder, package, self.originals, options
            )
            self._add_known_answers(calls[0], package.loader, options)
            say(
                f"It is compiled in {options.compiled_in}, and the largest difference is "
                f"{difference:.1e} of an answer's size"
            )
        return Made(recipe, options, rounding)

    def _compile(
        self, recipe: Recipe, calls: Sequence[_Tensors], options: Options, optimize: bool
    ) -> None:
        example, *samples = calls
        dims = {0: torch.export.Dim("batch", max=recipe.max_batch_size)}
        if recipe.max_length:
            dims[1] = torch.export.Dim("length", max=recipe.max_length)
        if options.device == "cuda":
            length = min(_GPU_LENGTH, (recipe.max_length or 0) - 1)
            example = self._resized(example, _GPU_ROWS, length)
        # In float32, torch 2.11's fused attention on a GPU cannot be traced for every length.
        is_plain = options.device == "cuda" and not optimize
        attention = sdpa_kernel(SDPBackend.MATH) if is_plain else contextlib.nullcontext()
        with attention, warnings.catch_warnings(record=True) as notices:
            warnings.filterwarnings("always", module="aotiserve")
            export(
                recipe.model,
                self.folder / PACKAGE,
                kwargs=example,
                dynamic_shapes=dict.fromkeys(example, dims),
                optimize=optimize,
                precision=options.precision,
                samples=samples,
                # Our own comparison follows, and tries more sizes than the helper's.
                check=False,
                max_loss=math.inf,
            )
        for notice in notices:
            say(f"Warning: {notice.message}")

    def _add_known_answers(self, example: _Tensors, loader: Any, options: Options) -> None:
        dtype = options.compiled_in
        precision = (
            torch.float32 if (options.device, dtype) == ("cpu", "float32") else torch.float16
        )
        if dtype in ("bfloat16", "int8"):
            precision = torch.bfloat16
        loss = options.max_loss or (MAX_LOSS if options.int8 else TOLERANCES[precision])
        examiner = Examiner(
            self.reference.model, loader.boxed_run, precision, loss if dtype != "float32" else 0
        )
        longest = next(iter(example.values())).shape[1]

        def mark(shortest: int) -> known_answers.Marks:
            sizes = [(rows, min(max(n, shortest), longest)) for rows, n in known_answers.SIZES]
            answers = (examiner.ask(((), self._resized(example, *size))) for size in sizes)
            return examiner.mark(list(filter(None, answers)))

        if (marks := mark(shortest=1)).wrong and self.reference.max_length:
            marks = mark(shortest=2)
            amend(self.folder / PACKAGE, from_two=["length"])
        if marks.wrong:
            raise check.Mismatch(
                f"in {dtype} it differs from the original library for inputs of "
                f"{marks.wrong[0].describe()}"
            )
        known_answers.write(self.folder / PACKAGE, marks.right, marks.margins)

    def _resized(self, call: _Tensors, rows: int, length: int) -> _Tensors:
        """On the CPU, so that no kernel of the GPU has a part in it. An image has no length."""
        start = [rows, length] if self.reference.max_length else [rows]
        return {
            name: resize(x.cpu(), [*start, *x.shape[len(start) :]]).to(x.device)
            for name, x in call.items()
        }


def _choices(options: Options) -> list[Options]:
    """A dtype that nobody asked for must come as close to the library as float16 has to."""
    if options.dtype:
        return [options]
    has_bfloat16 = torch.cuda.get_device_capability() >= (8, 0)
    max_loss = check.TOLERANCES["float16"] if options.max_loss is None else options.max_loss
    dtypes = ["float16", *["bfloat16"] * has_bfloat16, "float32"]
    return [dataclasses.replace(options, dtype=dtype, max_loss=max_loss) for dtype in dtypes]


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, ExportError) else summarise(error)
