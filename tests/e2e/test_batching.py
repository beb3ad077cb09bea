"""Requests share a batch when that cannot change an answer, and only then."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.e2e.harness import entry, inspect
from tests.models import basic, merging, signatures
from tests.models.case import package

# With this delay only a full batch runs, so a test decides what shares one.
FULL_ONLY = {"max_delay": "1h"}


@pytest.mark.sanitized
def test_requests_are_merged_up_to_the_maximum(serve):
    server = serve(entry(basic.Mlp, instances=2, batching=FULL_ONLY | {"max_batch_size": 8}))
    server.assert_matches_eager(basic.Mlp, rows=(2,) * 16)
    assert server.metric("batch_size_count", basic.Mlp) == 4
    assert server.metric("batch_size_sum", basic.Mlp) == 32


def test_a_lone_request_runs_once_its_delay_is_over(serve):
    server = serve(entry(basic.Mlp, batching={"max_delay": "20ms"}))
    server.assert_matches_eager(basic.Mlp, rows=(1,))
    assert server.metric("batch_size_sum", basic.Mlp) == 1


def test_batching_off_runs_each_request_alone(serve):
    server = serve(entry(basic.Mlp, batching="off"))
    server.assert_matches_eager(basic.Mlp, rows=(1,) * 32)
    assert server.metric("batch_size_count", basic.Mlp) == 32


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (merging.SumAcross, "changes with the other rows"),
        (merging.MaxAcross, "changes with the other rows"),
        (merging.SoftmaxAcross, "changes with the other rows"),
        (merging.GatherAcross, "changes with the other rows"),
        (merging.ByPosition, "changes with its position"),
        (merging.WithTable, 'output "output_1" has shape [3, 4]'),
        (merging.IntegerMaxAcross, "changes with the other rows"),
        (basic.Expand, 'output "output_1" has shape []'),
        (signatures.Positives, "depends on the data"),
    ],
)
def test_a_model_that_merging_would_change_is_served_unmerged(serve, case, reason):
    server = serve(entry(case, batching=FULL_ONLY))
    assert reason in server.wait_for_log("requests are not merged: .*")[0]
    server.assert_matches_eager(case, rows=(1, 2, 3, 4))
    assert server.metric("batch_size_count", case) == 4


@pytest.mark.parametrize(
    "case",
    [basic.Gather, basic.Aliases, signatures.Derived, signatures.Strided, signatures.WritesToInput],
)
def test_a_model_with_independent_rows_merges(case):
    assert inspect(package(case))["batching"]["merges"]


def test_a_declared_range_does_not_hide_a_maximum_across_rows(serve):
    inputs = {"input_0": {"range": [0, 9]}, "input_1": {"range": [0, 255]}}
    assert (
        "changes with the other rows" in serve(entry(merging.IntegerMaxAcross, inputs=inputs)).log
    )


def test_state_is_untouched_by_probes_and_changed_by_one_request_at_a_time(serve):
    server = serve(entry(merging.Counter, instances=4))
    assert 'it keeps state in "calls"' in server.log
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(server.model(merging.Counter), [torch.zeros(1, 4)] * 50)
    assert sorted(result[0, 0].item() for result in results) == list(range(1, 51))


def test_a_random_model_is_served_one_request_at_a_time(serve):
    server = serve(entry(merging.Noise, instances=4))
    assert "1 instance on cpu; requests are not merged: it draws random numbers" in server.log
    first, second = map(server.model(merging.Noise), [torch.zeros(2, 4)] * 2)
    assert not first.equal(second)
