"""The metadata that aotiserve.export embeds. test_packaging.py serves a package that has it."""

import pytest
import torch
from torch.export import Dim

from aotiserve._export import describe
from tests.models.case import eager
from tests.models.signatures import Derived, Nested


def metadata(model, args, kwargs=None, dynamic_shapes=None):
    program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    return describe(model, program, dynamic_shapes)


def test_derived_dims_keep_their_names_and_bounds():
    assert metadata(eager(Derived), *eager(Derived).call(3), Derived.dynamic_shapes) == {
        "format": 1,
        "arguments": ["quads", "short", "long", "free"],
        "inputs": [
            {"leaf": 0, "shape": ["batch", "4*k"]},
            {"leaf": 1, "shape": ["batch", "j"]},
            {"leaf": 2, "shape": ["batch", "j + 1"]},
            {"leaf": 3, "shape": ["batch", "n"]},
        ],
        "dims": {"batch": [1, 64], "k": [1, 16], "j": [2, 30], "n": [1, None]},
    }


def test_leaves_count_constants_and_none():
    described = metadata(eager(Nested), *eager(Nested).call(3), Nested.dynamic_shapes)
    assert [entry["leaf"] for entry in described["inputs"]] == [0, 1, 4, 5, 6, 7, 8, 9]
    assert all(entry["shape"] == ["batch", "4"] for entry in described["inputs"])


class Sum(torch.nn.Module):
    def forward(self, x, *rest, **named):
        return x + sum(rest) + sum(named.values())


def test_automatic_dims_are_named_and_shared():
    auto = {0: Dim.AUTO, 1: Dim.DYNAMIC}
    args = (torch.ones(3, 5), torch.ones(3, 5))
    described = metadata(Sum(), args, {}, {"x": auto, "rest": (auto,)})
    assert [entry["shape"] for entry in described["inputs"]] == [["batch", "x_1"]] * 2
    assert (described["arguments"], described["dims"]) == (["x"], {})


class Lookup(torch.nn.Module):
    def __init__(self, prepare):
        super().__init__()
        self.prepare = prepare
        self.large, self.small = torch.nn.Embedding(100, 2), torch.nn.Embedding(10, 2)

    def forward(self, ids):
        return self.large(self.prepare(ids)) + self.small(self.prepare(ids))


def overwrite_first(ids):
    ids[:, 0] = 0
    return ids


@pytest.mark.parametrize(
    ("prepare", "bounds"),
    [
        (lambda ids: ids, [0, 9]),
        (lambda ids: ids.t().reshape(-1).long(), [0, 9]),
        (lambda ids: ids % 10, None),
        (lambda ids: ids[:, 1:], None),
        (overwrite_first, None),
    ],
)
def test_a_range_is_embedded_only_if_every_value_is_looked_up(prepare, bounds):
    (described,) = metadata(Lookup(prepare), (torch.ones(2, 3, dtype=torch.int32),))["inputs"]
    assert described.get("range") == bounds
