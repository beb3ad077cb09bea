"""What an export assumed about its inputs' sizes, such as that one is no longer than another.

The compiled model checks none of it. docs/exporting.md has the form in which the server is told.
"""

import random
import warnings
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import sympy
import torch

from aotiserve._export.examples import symbols

_OPERATORS = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
    "Min": "min",
    "Max": "max",
    "Equality": "==",
    "Unequality": "!=",
    "StrictLessThan": "<",
    "LessThan": "<=",
    "And": "and",
    "Or": "or",
}
_TRIES = 300
_PAST_ANY_REQUEST = 2**31 - 1


def assumed_by(env: Any, known: Set[Any]) -> list[Any]:
    """Those about `known` symbols. The package does check sizes that depend on data."""
    asserts = [each for group in env.deferred_runtime_asserts.values() for each in group]
    conditions = {env.replace(each.expr) for each in [*env.guards, *asserts]}
    return sorted((c for c in conditions if c.free_symbols <= known), key=str)


def holds(condition: Any, values: Mapping[Any, int]) -> bool:
    try:
        return bool(condition.xreplace({s: sympy.Integer(x) for s, x in values.items()}))
    except ArithmeticError:
        return False


def describe_conditions(inputs: Sequence[torch.Tensor]) -> list[list[str]]:
    """For the traced `inputs`, before the compiler adds conditions that only choose its kernels."""
    if not (places := _places(inputs)):
        return []
    sizes: Any = (size for tensor in inputs for size in tensor.shape if symbols(size))
    env, described = next(sizes).node.shape_env, []
    for condition in assumed_by(env, places.keys()):
        if not _can_be_broken(condition, env.var_to_range):
            continue
        if words := words_for(condition, inputs):
            described.append(words)
        else:
            warnings.warn(f"the server cannot check that sizes obey {condition}", stacklevel=2)
    return described


def words_for(condition: Any, inputs: Sequence[torch.Tensor]) -> list[str] | None:
    """None if the server cannot compute it."""
    try:
        return list(_words(condition, _places(inputs)))
    except KeyError:
        return None


def _places(inputs: Sequence[torch.Tensor]) -> dict[Any, str]:
    """The first axis whose size is each symbol."""
    places: dict[Any, str] = {}
    for position, tensor in enumerate(inputs):
        size: Any
        for axis, size in enumerate(tensor.shape):
            if symbols(size) and size.node.expr.is_Symbol:
                places.setdefault(size.node.expr, f"{position}.{axis}")
    return places


def _can_be_broken(condition: Any, ranges: Mapping[Any, Any]) -> bool:
    """Most only restate a bound, or that a size is over 1, which is tried by running the model."""
    numbers = sorted(abs(int(number)) for number in condition.atoms(sympy.Integer))
    if numbers and numbers[-1] >= _PAST_ANY_REQUEST:
        return False
    choices = {}
    for symbol in sorted(condition.free_symbols, key=str):
        least = max(int(ranges[symbol].lower), 2)
        near = [number + step for number in [*numbers, 64, 4096] for step in (-1, 0, 1)]
        sizes = [*range(least, least + 12), *near]
        choices[symbol] = [size for size in sizes if size >= least and size in ranges[symbol]]
    choose = random.Random(0).choice
    tries = {tuple(map(choose, choices.values())) for _ in range(_TRIES)}
    return not all(holds(condition, dict(zip(choices, each, strict=True))) for each in tries)


def _words(expression: Any, places: Mapping[Any, str]) -> Iterator[str]:
    """In postfix order."""
    if expression.is_Symbol or expression.is_Integer:
        yield places[expression] if expression.is_Symbol else str(expression)
        return
    if isinstance(expression, sympy.GreaterThan | sympy.StrictGreaterThan):
        expression = expression.reversed
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 1:
        operator, operands = "*", [expression.base] * int(expression.exp)
    else:
        operator, operands = _OPERATORS[type(expression).__name__], expression.args
    yield from _words(operands[0], places)
    for operand in operands[1:]:
        yield from [*_words(operand, places), operator]
