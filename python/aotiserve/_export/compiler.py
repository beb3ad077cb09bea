"""Compiles one export of a model, with the fastest settings that work for it."""

import contextlib
import dataclasses
import functools
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor.package
from torch.export import ExportedProgram
from torch.fx import Node

from aotiserve._export import cpu, gpu
from aotiserve._export.check import CheckResult, check_package, summarise, why_unsafe_to_run
from aotiserve._export.examples import Arguments, traced_tensors
from aotiserve._export.kernels.attention import use_attention
from aotiserve._export.kernels.library import linking
from aotiserve._export.kernels.linear import use_products
from aotiserve._export.kernels.operators import OWN
from aotiserve._export.layers import Replacement, Rewrite
from aotiserve._export.metadata import describe
from aotiserve._export.precision import use_bfloat16
from aotiserve._export.winograd import use_winograd

# Earlier releases have no setting for the kind of CPU, and are not tested with our kernels.
OLDEST_TORCH_TO_FREEZE = "2.14"

# The compiler writes these out step by step.
_UNROLLED = {
    torch.ops.aten.gru.input,
    torch.ops.aten.rnn_relu.input,
    torch.ops.aten.rnn_tanh.input,
}


@dataclasses.dataclass(frozen=True)
class _Plan:
    freezes: bool = False  # Weights become constants, which are folded and packed once.
    rewrites: Sequence[Rewrite] = ()


@dataclasses.dataclass(frozen=True)
class Compiled:
    program: ExportedProgram
    files: Any  # For package_aoti.
    checked: CheckResult
    gave_up: str | None  # Why a faster plan failed.

    @property
    def is_sound(self) -> bool:
        return not (self.checked.mismatch or self.checked.cannot_run)


@dataclasses.dataclass(frozen=True)
class Compiler:
    model: torch.nn.Module
    configs: Mapping[str, Any]  # The user's, which win over ours.
    optimize: bool
    check: bool
    cpu: str | None = None  # The kind that it is for, if not this machine's.
    lower: Rewrite | None = None  # To a lower precision.
    gave_up: str | None = None  # Why the fastest plan has failed before, and is skipped.

    def trace(self, example: Arguments, dynamic_shapes: Any) -> ExportedProgram:
        return torch.export.export(self.model, *example, dynamic_shapes=dynamic_shapes)

    def compile(self, example: Arguments, dynamic_shapes: Any, package: Path) -> Compiled:
        """Writes `package`. Settings that fail, or give a wrong model, give way to plainer ones."""
        program = self.trace(example, dynamic_shapes)
        *faster, plainest = self._plans(program)
        problem = self.gave_up
        for plan in faster:
            try:
                compiled = self._attempt(program, dynamic_shapes, package, plan, problem)
                if compiled.is_sound:
                    break
                problem = problem or compiled.checked.mismatch or compiled.checked.gaps[-1]
            except Exception as error:
                problem = problem or summarise(error)
            program = self.trace(example, dynamic_shapes)  # The compiler has narrowed its sizes.
        else:
            compiled = self._attempt(program, dynamic_shapes, package, plainest, problem)
        if problem != self.gave_up and not compiled.checked.mismatch:
            warnings.warn(
                f"the model is compiled with fewer optimisations: {problem}", stacklevel=3
            )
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

    def _plans(self, program: ExportedProgram) -> list[_Plan]:
        """The fastest first."""
        on_gpu = bool(gpu.gpus_of(program))
        wanted = (self.optimize or self.lower) and self.configs.get("freezing", True)
        is_fixed = bool(wanted) and not (
            self.why_not_compared(program, on_cpu=False) if on_gpu else self.why_not_frozen(program)
        )
        freezes = is_fixed and not _reuses_weights(program)
        plans = [_Plan(freezes, [self.lower] if self.lower else [])]
        has_avx2 = cpu.has_avx2() and self.configs.get("cpp.march") != gpu.BASELINE_CPU
        if is_fixed and not on_gpu and has_avx2 and not self.gave_up:
            plans.insert(0, _Plan(freezes, [*self._first_rewrites(), use_products, use_attention]))
        return [*plans, _Plan()] if freezes and not self.lower else plans

    def _first_rewrites(self) -> list[Rewrite]:
        """They choose their layers before our float32 kernels take the rest."""
        if self.lower is not use_bfloat16:
            return [self.lower or use_winograd]
        ours = functools.partial(use_products, dtype=torch.bfloat16)
        if self.cpu:  # Torch's bfloat16 needs instructions that not every CPU has.
            return [ours]
        return [use_bfloat16] if cpu.has_amx() else [ours, use_bfloat16]

    def _attempt(
        self,
        program: ExportedProgram,
        dynamic_shapes: Any,
        package: Path,
        plan: _Plan,
        problem: str | None,
    ) -> Compiled:
        """`problem` is why a faster plan was given up."""
        on_gpu = bool(gpu.gpus_of(program))
        host = (gpu.host_settings(program) if on_gpu else {}) or cpu.settings_for(self.cpu)
        frozen = {"freezing": True} if plan.freezes else {}
        # The machine that serves rarely has as many cores as the one that exports.
        configs = {"cpp.dynamic_threads": True, **host, **frozen, **self.configs}
        module: Any = program.module(check_guards=False)
        for rewrite in plan.rewrites:
            rewrite(module)
        used = sorted({x.optimisation for x in module.modules() if isinstance(x, Replacement)})
        metadata = describe(self.model, program, dynamic_shapes)
        metadata["optimisations"] = ["frozen weights"] * bool(configs.get("freezing")) + used
        metadata |= {"gave_up": problem} if problem else {}
        configs["aot_inductor.metadata"] = {
            **configs.get("aot_inductor.metadata", {}),
            "aotiserve": json.dumps(metadata),
        }
        example = program.example_inputs
        surround = gpu.compiling if on_gpu else contextlib.nullcontext
        with (linking if any(x.startswith(OWN) for x in used) else surround)(configs) as options:
            files = torch._inductor.aot_compile(
                module, *example, options=options | {"aot_inductor.package": True}
            )
        write_package(package, {"model": files})
        checked = CheckResult()
        if self.check and not self.lower:
            checked = check_package(package, self.model, program, example, configs)
        return Compiled(program, files, checked, problem)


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
