"""Compiles one export of a model, with the fastest settings that work for it."""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor.package
from torch.export import ExportedProgram
from torch.fx import Node

from aotiserve._export import gpu
from aotiserve._export.check import CheckResult, check_package, summarise, why_unsafe_to_run
from aotiserve._export.examples import Arguments, traced_tensors
from aotiserve._export.int8 import Int8
from aotiserve._export.layers import Rewrite
from aotiserve._export.metadata import describe
from aotiserve._export.winograd import use_winograd

# Earlier releases compile the exporting machine's threads into their own matrix products, and
# cannot trace packed int8 weights.
OLDEST_TORCH_TO_FREEZE = "2.14"

# Weights become constants, which are folded and packed once.
_FROZEN = {"freezing": True}
# Inductor writes each matrix product itself, fused with what follows it. It cuts the work into
# `cpp.threads` parts, which any number of threads then share.
_OWN_PRODUCTS = {
    "max_autotune": True,
    "max_autotune_gemm_backends": "CPP",
    "max_autotune_report_choices_stats": False,
    "autotune_num_choices_displayed": 0,
    "cpp.threads": 16,
}
# Where it cannot write one of them, it times both kinds for each.
_EITHER_PRODUCTS = _OWN_PRODUCTS | {"max_autotune_gemm_backends": "ATEN,CPP"}

# The compiler writes these out step by step.
_UNROLLED = {
    torch.ops.aten.gru.input,
    torch.ops.aten.rnn_relu.input,
    torch.ops.aten.rnn_tanh.input,
}


@dataclasses.dataclass(frozen=True)
class Compiled:
    program: ExportedProgram
    files: Any  # For package_aoti.
    checked: CheckResult

    @property
    def is_sound(self) -> bool:
        return not (self.checked.mismatch or self.checked.cannot_run)


@dataclasses.dataclass(frozen=True)
class Compiler:
    model: torch.nn.Module
    configs: Mapping[str, Any]  # The user's, which win over ours.
    optimize: bool
    check: bool
    lower: Rewrite | None = None  # To a lower precision.

    def trace(self, example: Arguments, dynamic_shapes: Any) -> ExportedProgram:
        return torch.export.export(self.model, *example, dynamic_shapes=dynamic_shapes)

    def compile(self, example: Arguments, dynamic_shapes: Any, package: Path) -> Compiled:
        """Writes `package`. Settings that fail, or give a wrong model, give way to plainer ones."""
        program = self.trace(example, dynamic_shapes)
        *faster, plainest = self._plans(program)
        for plan in faster:
            try:
                compiled = self._attempt(program, dynamic_shapes, package, *plan)
                if compiled.is_sound:
                    return compiled
                problem = compiled.checked.mismatch or compiled.checked.gaps[-1]
            except Exception as error:
                problem = summarise(error)
            program = self.trace(example, dynamic_shapes)  # The compiler has narrowed its sizes.
        compiled = self._attempt(program, dynamic_shapes, package, *plainest)
        if faster and compiled.is_sound:
            warnings.warn(f"the model is compiled without optimisations: {problem}", stacklevel=3)
        return compiled

    def why_not_frozen(self, program: ExportedProgram) -> str | None:
        if torch.__version__ < OLDEST_TORCH_TO_FREEZE:
            return f"it needs torch {OLDEST_TORCH_TO_FREEZE} or later"
        return self.why_not_compared(program, on_cpu=True)

    def why_not_compared(self, program: ExportedProgram, on_cpu: bool) -> str | None:
        """What keeps the model from being compiled twice and compared with itself."""
        if on_cpu and not all(x.is_cpu for x in traced_tensors(program)):
            return "it is not on the CPU"
        if _may_change_itself(program):
            return "it writes to its own buffers"
        return why_unsafe_to_run(program, self.configs)

    def _plans(self, program: ExportedProgram) -> Iterator[tuple[dict[str, Any], list[Rewrite]]]:
        """Inductor's settings and our rewrites, the fastest first."""
        wanted = (self.optimize or self.lower) and self.configs.get("freezing", True)
        on_gpu = bool(gpu.gpus_of(program))
        freezes = wanted and not (
            self.why_not_compared(program, on_cpu=False) if on_gpu else self.why_not_frozen(program)
        )
        if not isinstance(self.lower, Int8):  # It packs each weight once, by itself.
            freezes = freezes and not _reuses_weights(program)
        if self.lower:  # oneDNN's products are the faster ones here.
            yield (_FROZEN if freezes else {}), [self.lower]
            return
        dtypes = {x.dtype for x in traced_tensors(program)}
        narrow = {torch.float16, torch.bfloat16, torch.int8, torch.uint8}
        if freezes and not on_gpu and dtypes.isdisjoint(narrow):
            yield _FROZEN | _OWN_PRODUCTS, [use_winograd]
            yield _FROZEN | _EITHER_PRODUCTS, []
        elif freezes:
            yield _FROZEN, []
        yield {}, []

    def _attempt(
        self,
        program: ExportedProgram,
        dynamic_shapes: Any,
        package: Path,
        settings: Mapping[str, Any],
        rewrites: Sequence[Rewrite],
    ) -> Compiled:
        on_gpu = bool(gpu.gpus_of(program))
        host = gpu.host_settings(program) if on_gpu else {}
        # The machine that serves rarely has as many cores as the one that exports.
        configs = {"cpp.dynamic_threads": True, **host, **settings, **self.configs}
        if not configs["cpp.dynamic_threads"] and "cpp.threads" not in self.configs:
            configs.pop("cpp.threads", None)  # It would now be a count of threads.
        configs["aot_inductor.metadata"] = {
            **configs.get("aot_inductor.metadata", {}),
            "aotiserve": json.dumps(describe(self.model, program, dynamic_shapes)),
        }
        module: Any = program.module(check_guards=False)
        for rewrite in rewrites:
            rewrite(module)
        example = program.example_inputs
        with (gpu.compiling if on_gpu else contextlib.nullcontext)(configs) as options:
            files = torch._inductor.aot_compile(
                module, *example, options=options | {"aot_inductor.package": True}
            )
        write_package(package, {"model": files})
        if not self.check or self.lower:
            return Compiled(program, files, CheckResult())
        return Compiled(
            program, files, check_package(package, self.model, program, example, configs)
        )


def write_package(path: Path, models: dict[str, Any]) -> None:
    torch._inductor.package.package_aoti(str(path), models)  # type: ignore[attr-defined]


def _reuses_weights(program: ExportedProgram) -> bool:
    """Freezing packs a weight anew for each use. Whether that would more than double them."""
    names = program.graph_signature.inputs_to_parameters
    stored = used = 0
    for weight in program.graph.find_nodes(op="placeholder"):
        if weight.name in names and weight.users:
            stored += weight.meta["val"].numel()
            used += weight.meta["val"].numel() * sum(map(_uses, weight.users))
    return used > 2 * stored


def _uses(call: Node) -> int:
    if call.target is torch.ops.aten.embedding.default:  # A table is not packed.
        return 0
    if call.target not in _UNROLLED:
        return 1
    arguments: Any = call.args
    sequence, *_, batch_first = arguments
    steps = sequence.meta["val"].shape[int(batch_first)]
    return steps if isinstance(steps, int) else steps.node.hint or 1


def _may_change_itself(program: ExportedProgram) -> bool:
    try:
        signature = program.run_decompositions({}).graph_signature  # It shows writes as outputs.
    except Exception:  # As for a write to a tensor that is no buffer.
        return True
    return bool(signature.buffers_to_mutate or signature.parameters_to_mutate)
