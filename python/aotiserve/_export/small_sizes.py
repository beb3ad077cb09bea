"""Tries a compiled model at its smallest sizes, which also gives its known answers.

Torch compiles every dynamic size as 2 or more, so it never sees a branch that is taken at 1.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from aotiserve._export.conditions import words_for
from aotiserve._export.examples import Arguments, symbols, traced_leaves
from aotiserve._export.known_answers import SIZES, Answer, Examiner, Marks
from aotiserve._export.metadata import Dims
from aotiserve._export.sizes import SizeRules, Values


class SmallSizes:
    def __init__(
        self, examiner: Examiner, program: ExportedProgram, dims: Dims, example: Arguments
    ) -> None:
        self._examiner, self._dims, self._example = examiner, dims, example
        self._rules = SizeRules(program)
        self._names = [node.name for node in traced_leaves(program)]
        self._least = dict.fromkeys(self._rules.example, 1)
        self._least |= {symbol: max(int(dim.min), 1) for symbol, dim in dims.declared.items()}
        self.wrong_at_one: list[str] = []  # The names of dims.
        self.needless: list[list[str]] = []  # Conditions without which the package is right too.

    def examine(self) -> Marks | None:
        """None if eager PyTorch answers none of the calls."""
        smallest, usual = SIZES
        for values in (self._cut(*usual), self._rules.example):
            if control := self._ask(values):
                break
        else:
            return None
        if (marks := self._examiner.mark([control])).wrong:
            return marks
        limits = marks.margins  # A size of 1 is no reason to round much worse.
        # Torch often assumes that two sizes differ only to choose a layout.
        for condition, equal in self._rules.unequal(values):
            words = words_for(condition, list(self._dims.tensors.values()))
            answer = words and self._ask(equal)
            if words and answer and not self._examiner.mark([control, answer], limits).wrong:
                self.needless.append(words)
        for symbol in values:
            at_one = self._rules.lowered(values, symbol, 1)
            if at_one[symbol] == self._least[symbol] == 1:
                answer = self._ask(at_one)
                if not answer or self._examiner.mark([control, answer], limits).wrong:
                    self._refuse_one(symbol)
        while True:  # It may also be wrong only where several dims are 1.
            least = self._cut(*smallest)
            answer = self._ask(least) if least != values else None
            marks = self._examiner.mark([answer, control] if answer else [control], limits)
            ones = [symbol for symbol, value in least.items() if value == 1]
            if not (marks.wrong and ones):
                marks.right = [each for each in marks.right if not self._masks_a_whole_row(each)]
                return marks
            self._refuse_one(min(ones, key=self._rows().__contains__))

    def _refuse_one(self, symbol: Any) -> None:
        self._least[symbol] = 2
        self.wrong_at_one.append(self._dims.names[symbol])

    def _rows(self) -> set[Any]:
        first: Iterable[torch.Tensor] = list(self._dims.tensors.values())[:1]
        return {symbol for x in first for size in x.shape[:1] for symbol in symbols(size)}

    def _cut(self, rows: int, others: int) -> Values:
        """As near to `rows` in the first dim, and to `others` in the rest, as the model allows."""
        values = self._rules.example
        for symbol in self._rules.example:
            wanted = rows if symbol in self._rows() else others
            values = self._rules.lowered(values, symbol, max(wanted, self._least[symbol]))
        return values

    def _ask(self, values: Values) -> Answer | None:
        """An index may point past a dim that is cut, and then zeros stand in for it."""
        call = self._rules.call(self._example, values)
        zeros = pytree.tree_map_only(
            torch.Tensor, lambda x: x if x.is_floating_point() else torch.zeros_like(x), call
        )
        return self._examiner.ask(call) or self._examiner.ask(zeros)

    def _masks_a_whole_row(self, answer: Answer) -> bool:
        """As when a row that is padded on the left is cut. More padding would change its answer."""
        return any(
            "mask" in name and isinstance(x, torch.Tensor) and x.dim() == 2 and not x.any(1).all()
            for name, x in zip(self._names, pytree.tree_leaves(answer.call), strict=True)
        )
