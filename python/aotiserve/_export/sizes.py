"""Makes calls of other sizes than the example's that the compiled model accepts.

Use it after the program is compiled, since the compiler adds conditions of its own on sizes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from aotiserve._export.conditions import assumed_by, holds
from aotiserve._export.examples import Arguments, resize, symbols, traced_inputs, traced_tensors

_STEPS = range(1, 65)  # Far enough to reach the next multiple that a model may insist on.

Values = dict[Any, int]  # For each symbol that dynamic sizes are made of.


def resized_examples(program: ExportedProgram, example: Arguments) -> Iterator[Arguments]:
    """`example` at other sizes, best first, and nothing if the compiled model takes no other."""
    rules = SizeRules(program)
    # Growing comes first, because an index into a dynamic dim then stays valid. On a GPU, a bad
    # index would break the caller's CUDA context for good.
    tensors = [x for x in traced_inputs(program) if isinstance(x, torch.Tensor)]
    may_shrink = all(x.is_cpu or x.is_floating_point() for x in tensors)
    up, down = list(_STEPS), [-step for step in _STEPS if may_shrink]
    tried = [rules.example]
    for steps in (up + down, down):
        if (values := rules.moved(steps)) not in tried:
            tried.append(values)
            yield rules.call(example, values)


class SizeRules:
    """What export and the compiler assumed about the symbols that dynamic sizes are made of.

    The compiled model checks none of it, and may read past a buffer at any other size.
    """

    def __init__(self, program: ExportedProgram) -> None:
        self._traced = traced_inputs(program)
        self.example: Values = {}
        self._conditions: list[Any] = []
        tensors = [x for x in self._traced if isinstance(x, torch.Tensor)]
        sizes: list[Any] = [size for x in tensors for size in x.shape if symbols(size)]
        if not sizes:
            return
        env = sizes[0].node.shape_env
        # Torch renamed this attribute.
        hints = env.backed_var_to_val if hasattr(env, "backed_var_to_val") else env.var_to_val
        self._hints = dict(hints)
        self._ranges = env.var_to_range
        used = {symbol for size in sizes for symbol in symbols(size)}
        self.example = {symbol: int(hints[symbol]) for symbol in sorted(used, key=str)}
        self._conditions = assumed_by(env, hints.keys())
        inner: Any = (size for x in traced_tensors(program) for size in x.shape)
        self._inner = {s.node.expr for s in inner if symbols(s) and symbols(s) <= hints.keys()}

    def moved(self, steps: list[int]) -> Values:
        """The example's values, each moved by the first of `steps` that the rules allow."""
        values = self.example
        for symbol, value in self.example.items():
            options = [values | {symbol: value + step} for step in steps if value + step >= 2]
            values = next(filter(self._allow, options), values)
        if not values or values != self.example or max(steps, default=0) <= 0:
            return values
        doubled = {symbol: 2 * value for symbol, value in values.items()}  # Keeps every ratio.
        return doubled if self._allow(doubled) else values

    def lowered(self, values: Values, symbol: Any, least: int) -> Values:
        """`values`, with the smallest value from `least` up that the rules allow for `symbol`."""
        if (bound := int(self._ranges[symbol].lower)) > 2:
            least = max(least, bound)
        sizes = range(least, values[symbol])[: len(_STEPS)]
        return next(filter(self._allow, (values | {symbol: size} for size in sizes)), values)

    def unequal(self, values: Values) -> Iterator[tuple[Any, Values]]:
        """Each condition that two sizes differ, and `values` with one moved so that they do not."""
        kinds = [(c, isinstance(c, sympy.Ne)) for c in self._conditions]
        others = [condition for condition, is_unequal in kinds if not is_unequal]
        for condition in (condition for condition, is_unequal in kinds if is_unequal):
            moved = (
                values | {symbol: size}
                for symbol in values
                if symbol in condition.free_symbols
                for size in range(2, max(values.values()) + len(_STEPS))
            )
            broken = (each for each in moved if not holds(condition, self._hints | each))
            if found := next((each for each in broken if self._allow(each, others)), None):
                yield condition, found

    def call(self, example: Arguments, values: Values) -> Arguments:
        def at(size: Any) -> int:
            return int(size.node.expr.xreplace(values) if symbols(size) else size)

        leaves, structure = pytree.tree_flatten(example)
        resized = [
            resize(leaf, list(map(at, fake.shape))) if isinstance(leaf, torch.Tensor) else leaf
            for leaf, fake in zip(leaves, self._traced, strict=True)
        ]
        call: Arguments = pytree.tree_unflatten(resized, structure)
        return call

    def _allow(self, values: Mapping[Any, int], conditions: list[Any] | None = None) -> bool:
        """Torch compiles a size as 2 or more, so a 1 is held only to the conditions that equate.

        No tensor inside the model may be empty, since a kernel may divide by its size.
        """
        conditions = self._conditions if conditions is None else conditions
        real = {**self._hints, **values}
        as_compiled = {symbol: max(value, 2) for symbol, value in real.items()}
        return (
            all(
                value == self.example[symbol] or max(value, 2) in self._ranges[symbol]
                for symbol, value in values.items()
            )
            and all(holds(c, real if c.is_Equality else as_compiled) for c in conditions)
            and all(holds(sympy.Gt(size, 0, evaluate=False), real) for size in self._inner)
        )
