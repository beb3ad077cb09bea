"""Each model, served from its name and path alone, equals eager PyTorch."""

import pytest
import torch

from tests.e2e.harness import assert_same, entry, refusal
from tests.models import basic, signatures
from tests.models.case import eager

pytestmark = pytest.mark.sanitized
CASES = basic.ALL + signatures.ALL


def models():
    return [entry(case) for case in CASES]


@pytest.mark.parametrize("case", CASES)
def test_equals_eager(server, case):
    server.assert_matches_eager(case, rows=(1, 2, 3, 8, 1, 15))


def test_the_largest_batch_equals_eager(server):
    server.assert_matches_eager(basic.Mlp, rows=(64,))


def test_a_reply_is_not_overwritten_by_the_next_run(server):
    server.assert_matches_eager(basic.Aliases, rows=(40,) * 100)


def test_an_output_may_have_no_rows(server):
    assert server.model(signatures.Positives)(-torch.ones(3, 4)).shape == (0, 4)


def test_outputs_come_in_the_order_asked_for(server):
    x = torch.randn(2, 3, 5)
    result = server.model(basic.Aliases, outputs=["output_2", "output_0"])(x)
    assert_same(result, {"output_2": x, "output_0": x * 2})


def test_an_int32_index_is_refused_and_not_cast(server):
    values, index = eager(basic.Gather).call(2).args
    error = refusal(server.model(basic.Gather), values, index.int())
    assert error == 'INVALID_ARGUMENT: Gather: input "input_1" is int32, but the model takes int64'


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 6), (2, 6), (2, 7), (2, 1)], "dim 1 (4*k) needs a whole k of 1..16"),
        ([(2, 68), (2, 6), (2, 7), (2, 1)], "dim 1 (4*k) needs a whole k of 1..16"),
        ([(2, 8), (2, 6), (2, 6), (2, 1)], 'must be 7, since input "input_1" has shape [2, 6]'),
        ([(2, 8), (2, 6), (2, 7), (3, 1)], 'must be 2, since input "input_0" has shape [2, 8]'),
    ],
)
def test_derived_and_shared_dims_are_enforced(server, shapes, message):
    assert message in refusal(server.model(signatures.Derived), *map(torch.ones, shapes))


def test_an_unbounded_dim_takes_a_large_size(server):
    inputs = map(torch.ones, [(1, 4), (1, 1), (1, 2), (1, 100_000)])
    assert server.model(signatures.Derived)(*inputs)[2].tolist() == [100_000]


def test_a_size_of_one_is_refused_where_the_model_would_read_past_it(server):
    assert "must be 2..128" in refusal(server.model(signatures.SecondColumn), torch.ones(1, 1))
