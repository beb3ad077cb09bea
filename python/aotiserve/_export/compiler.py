"""Compiles one export of a model, with the fastest settings that work for it."""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor.package
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from aotiserve._export import cpu, gpu
from aotiserve._export.check import CheckResult, check_package, summarise, why_unsafe_to_run
from aotiserve._export.examples import Arguments, traced_tensors
from aotiserve._export.int8 import Int8
from aotiserve._export.kernels.attention import use_attention
from aotiserve._export.kernels.library import linking
from aotiserve._export.kernels.linear import use_products
from aotiserve._export.layers import Replacement, Rewrite
from aotiserve._export.metadata import describe
from aotiserve._export.winograd import use_winograd

# Earlier releases cannot trace packed int8 weights, and are not tested with our kernels.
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
    has_kernels: bool = False  # Its rewrites may call ours.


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
    cpu: str | None = None  # The kind that it is for, if not this machine's.
    # A rewrite to a lower precision, which is told whether to use our kernels.
    lower: Callable[[GraphModule, bool], None] | None = None

    def trace(self, example: Arguments, dynamic_shapes: Any) -> ExportedProgram:
        return torch.export.export(self.model, *example, dynamic_shapes=dynamic_shapes)

    def compile(self, example: Arguments, dynamic_shapes: Any, package: Path) -> Compiled:
        """Writes `package`. Settings that fail, or give a wrong model, give way to plainer ones."""
        program = self.trace(example, dynamic_shapes)
        *faster, plainest = self._plans(program)
        problem = None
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
        if problem and not compiled.checked.mismatch:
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
        # Int8 packs each weight once, by itself.
        freezes = is_fixed and (isinstance(self.lower, Int8) or not _reuses_weights(program))
        plans = []
        if is_fixed and not on_gpu and cpu.has_avx2():
            first = self._lowering(bool(self.cpu) or not cpu.has_amx()) or [use_winograd]
            plans.append(_Plan(freezes, [*first, use_products, use_attention], has_kernels=True))
        plans.append(_Plan(freezes, self._lowering(with_kernels=False)))
        return [*plans, _Plan()] if freezes and not self.lower else plans

    def _lowering(self, with_kernels: bool) -> list[Rewrite]:
        lower = self.lower
        return [lambda module: lower(module, with_kernels)] if lower else []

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
        # The machine that serves rarely has as many cores as the one that exports.
        configs = {"cpp.dynamic_threads": True, **host, "freezing": plan.freezes, **self.configs}
        module: Any = program.module(check_guards=False)
        for rewrite in plan.rewrites:
            rewrite(module)
        used = sorted({x.optimisation for x in module.modules() if isinstance(x, Replacement)})
        metadata = describe(self.model, program, dynamic_shapes)
        metadata["optimisations"] = ["frozen weights"] * bool(configs["freezing"]) + used
        metadata |= {"gave_up": problem} if problem else {}
        configs["aot_inductor.metadata"] = {
            **configs.get("aot_inductor.metadata", {}),
            "aotiserve": json.dumps(metadata),
        }
        example = program.example_inputs
        surround = gpu.compiling if on_gpu else contextlib.nullcontext
        with (linking if plan.has_kernels and used else surround)(configs) as options:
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
