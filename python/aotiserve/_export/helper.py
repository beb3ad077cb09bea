"""The function `aotiserve.export`."""

import contextlib
import dataclasses
import functools
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch

from aotiserve._export import known_answers
from aotiserve._export import variants as variant
from aotiserve._export.check import precision_of, summarise
from aotiserve._export.compiler import OLDEST_TORCH_TO_FREEZE, Compiled, Compiler, write_package
from aotiserve._export.cpu import PORTABLE_CPU, has_avx2
from aotiserve._export.examples import Arguments, conform, copy_model, copy_tensors
from aotiserve._export.gpu import gpus_of
from aotiserve._export.int8 import Int8, why_not_int8
from aotiserve._export.known_answers import Examiner
from aotiserve._export.loading import load
from aotiserve._export.metadata import Dims, amend
from aotiserve._export.precision import compare, use_bfloat16, why_not_bfloat16
from aotiserve._export.small_sizes import SmallSizes

MAX_LOSS = 0.14  # For embeddings, a cosine of 0.99.
_CLEAR_GAIN = 1.05


def export(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    inductor_configs: Mapping[str, Any] | None = None,
    check: bool = True,
    optimize: bool = True,
    variants: Sequence[Mapping[str, int]] = (),
    precision: Literal["int8", "bfloat16"] | None = None,
    samples: Sequence[tuple[Any, ...] | Mapping[str, Any]] = (),
    max_loss: float = MAX_LOSS,
    cpu: Literal["x86-64-v3"] | None = None,
) -> Path:
    """Runs torch.export.export and AOTInductor, and writes an ordinary .pt2 to `path`.

    The server then knows the names of positional arguments and of each Dim, the declared bounds,
    and which values an input that indexes an embedding may hold.

    With `check`, it compares the package with `model`, on the example and at a second size. It
    raises RuntimeError if they disagree, and warns if it cannot tell. A dim at which they disagree
    only at a size of 1 is served from 2. It also stores a few small calls with their results, which
    the server checks at every load. An export that fails leaves `path` as it was.

    With `optimize`, a model takes longer to compile and runs faster. Each of `variants`,
    such as {"batch": 1}, compiles the model once more with those dims fixed.

    `precision` trades accuracy for speed, and prints both as measured on the example and `samples`.
    A sample is a tuple of positional arguments, or a dict of keywords that replace the example's.
    It raises RuntimeError if a row of an output moves by over `max_loss` of the longest row.

    With cpu="x86-64-v3" the package runs on any CPU with AVX2, and not only on this one's kind.
    """
    if cpu not in (None, PORTABLE_CPU):
        raise ValueError(f'cpu is {cpu!r}, and not "{PORTABLE_CPU}"')
    if cpu and (torch.__version__ < OLDEST_TORCH_TO_FREEZE or not has_avx2()):
        raise ValueError(
            f"{cpu} needs torch {OLDEST_TORCH_TO_FREEZE} or later, and a CPU with AVX2"
        )
    if precision not in (None, "int8", "bfloat16"):
        raise ValueError(f'precision is {precision!r}, and not "int8" or "bfloat16"')
    if precision == "int8" and not samples:
        raise ValueError("int8 needs `samples`: a few real calls, on which its loss is measured")
    if isinstance(variants, Mapping):
        raise ValueError(f"`variants` must be a list of dicts, such as [{dict(variants)}]")
    kwargs = dict(kwargs or {})
    if isinstance(dynamic_shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)  # type: ignore[no-untyped-call]
    # Torch compiles arguments that share a tensor as one input. The copies come after the step
    # above, which knows tensors by their identity.
    example = copy_tensors((args, kwargs))
    calls = [(args, {**kwargs, **x}) if isinstance(x, Mapping) else (x, kwargs) for x in samples]
    compiler = Compiler(model, inductor_configs or {}, optimize, check, cpu)
    with torch.no_grad(), _draft_of(Path(path)) as draft:
        job = _Export(compiler, example, dynamic_shapes, Path(path), draft)
        job.refuse_early(variants, precision, calls)
        compiled = job.compile(example, dynamic_shapes)
        if precision:
            compiled = job.lower(compiled, precision, calls, max_loss)
        if variants:
            job.add_variants(compiled, variants)
        if check:
            job.try_small_sizes(compiled, max_loss if precision else 0)
    return Path(path)


@dataclasses.dataclass
class _Export:
    """Each step leaves its package in `draft`."""

    compiler: Compiler
    example: Arguments
    dynamic_shapes: Any
    path: Path
    draft: Path

    def refuse_early(
        self,
        variants: Sequence[Mapping[str, int]],
        precision: str | None,
        samples: Sequence[Arguments],
    ) -> None:
        if not variants and not precision:
            return
        program = self.compiler.trace(self.example, self.dynamic_shapes)
        for sizes in variants:
            variant.check_sizes(Dims(self.compiler.model, program, self.dynamic_shapes), sizes)
        if variants and (reason := self.compiler.why_not_compared(program, on_cpu=True)):
            raise ValueError(f"the model cannot have variants, since {reason}")
        if not precision:
            return
        for sample in samples:
            conform(program, self.example, sample)
        if precision == "int8":
            reason = self.compiler.why_not_frozen(program) or why_not_int8(program.module())
        else:
            reason = self.compiler.why_not_compared(program, on_cpu=False)
            reason = reason or why_not_bfloat16(program.module())
        if reason:
            raise ValueError(f"the model cannot have {precision}, since {reason}")

    def compile(self, example: Arguments, dynamic_shapes: Any) -> Compiled:
        compiled = self.compiler.compile(example, dynamic_shapes, self.draft)
        if compiled.checked.mismatch:
            raise self._wrong(compiled.checked.mismatch)
        for gap in compiled.checked.gaps:
            warnings.warn(f"{self.path} is not fully checked: {gap}", stacklevel=3)
        return compiled

    def lower(
        self, original: Compiled, precision: str, samples: Sequence[Arguments], max_loss: float
    ) -> Compiled:
        in_float32 = self.draft.rename(self.draft.with_name(f"float32-{self.draft.name}"))
        calls = [self.example, *(conform(original.program, self.example, x) for x in samples)]
        module: Any = original.program.module()
        for args, kwargs in copy_tensors(calls):
            module(*args, **kwargs)  # It raises on a bad index, where a package would abort.
        # Half of the calls set no scale, so that the loss also covers inputs that are new.
        lower = Int8(module, calls[::2]) if precision == "int8" else use_bfloat16
        self.compiler = dataclasses.replace(self.compiler, lower=lower, gave_up=original.gave_up)
        compiled = self.compile(self.example, self.dynamic_shapes)
        calls = [conform(compiled.program, self.example, call) for call in calls]
        found = compare(self.draft, in_float32, calls)
        if not found.loss <= max_loss:
            raise RuntimeError(
                f"{self.path} was not written, because {precision} has a loss of "
                f"{found.loss:.3g}, over the limit of {max_loss:g}. Raise max_loss to accept that"
            )
        print(
            f"{precision} has a loss of {found.loss:.3g} on the example"
            f"{' and samples' * bool(samples)}, at {found.speed:.2f} times the speed of float32",
            file=sys.stderr,
        )
        if found.speed < _CLEAR_GAIN:
            warnings.warn(f"{precision} is no faster than float32 on this machine", stacklevel=3)
        return compiled

    def add_variants(self, compiled: Compiled, variants: Sequence[Mapping[str, int]]) -> None:
        dims = Dims(self.compiler.model, compiled.program, self.dynamic_shapes)
        models = {"model": compiled.files}
        for number, sizes in enumerate(variants, start=1):
            variant.check_sizes(dims, sizes)
            call = variant.fix_dims(self.compiler.model, dims, self.example, sizes)
            models[variant.archive_name(number)] = self.compile(*call).files
        write_package(self.draft, models)

    def try_small_sizes(self, compiled: Compiled, loss: float) -> None:
        """Keeps the server from sizes of 1 that are wrong, and stores the known answers."""
        program, model = compiled.program, self.compiler.model
        if not (compiled.checked.has_run or self.compiler.lower):
            return
        try:
            is_stateful = bool(self.compiler.why_not_compared(program, on_cpu=False))
            loader = functools.partial(load, self.draft, gpus_of(program))
            run = (
                (lambda x: loader().loader.boxed_run(x))
                if is_stateful
                else loader().loader.boxed_run
            )
            precision = torch.bfloat16 if self.compiler.lower else precision_of(program)
            # A GPU cannot vouch for itself, and there a bad index would break the caller's context.
            examiner = Examiner(copy_model(model).cpu(), run, precision, loss, "cpu", is_stateful)
            dims = Dims(model, program, self.dynamic_shapes)
            sizes = SmallSizes(examiner, program, dims, self.example)
            if not (marks := sizes.examine()):
                in_place = dataclasses.replace(examiner, model=copy_model(model), device=None)
                marks = in_place.mark(list(filter(None, [in_place.ask(self.example)])))
        except Exception as error:  # That the check cannot run here is no evidence against it.
            warnings.warn(f"{self.path} is not fully checked: {summarise(error)}", stacklevel=3)
            return
        if marks.wrong:
            raise self._wrong(
                f"it differs from eager PyTorch for inputs of {marks.wrong[0].describe()}"
            )
        if sizes.wrong_at_one or sizes.needless:
            amend(self.draft, sizes.wrong_at_one, sizes.needless)
        if names := sizes.wrong_at_one:
            warnings.warn(
                f"{self.path} differs from eager PyTorch where {' or '.join(names)} is 1, "
                "so the server will refuse that size",
                stacklevel=3,
            )
        if not is_stateful:
            known_answers.write(self.draft, marks.right, marks.margins)

    def _wrong(self, how: str) -> RuntimeError:
        return RuntimeError(
            f"{self.path} was not written, because the compiled model is wrong: "
            f"{how}. If you expect that difference, pass check=False"
        )


@contextlib.contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """A file that replaces `path` in one step, unless the block raises."""
    target = path.resolve()  # A link keeps pointing at the package.
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".aotiserve-", dir=target.parent) as folder:
        draft = Path(folder, path.name)  # Torch names the archive's top folder after the file.
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
