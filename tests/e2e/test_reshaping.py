"""Filling, splitting and padding."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.e2e.harness import PATIENCE, entry, load_error, refusal
from tests.models import basic, lengths, merging, signatures
from tests.models.case import eager

pytestmark = pytest.mark.sanitized
PADS = {"ids": {"pad": 0}, "mask": {"pad": 0}}


def together(rows):
    """Batching that runs nothing until `rows` have arrived."""
    return {"max_delay": "1h", "max_batch_size": rows}


def test_small_requests_fill_a_static_batch_together(serve):
    server = serve(entry(basic.SinCos, batching=together(10)))
    server.assert_matches_eager(basic.SinCos, rows=(1, 5, 3, 1))
    assert server.metric("batch_size_count", basic.SinCos) == 1
    assert server.metric("filler_rows_total", basic.SinCos) == 22


@pytest.mark.parametrize(
    "case", [basic.Mlp, basic.SinCos, basic.Aliases, signatures.Strided, lengths.ConvFrom16]
)
def test_any_number_of_rows_equals_eager(serve, case):
    serve(entry(case, instances=2)).assert_matches_eager(case, rows=(1, 200, 65, 3, 33))


def test_a_split_request_fails_whole(serve):
    values, index = eager(basic.Gather).call(150).args
    index[140, 0] = 99
    assert "the model failed" in refusal(
        serve(entry(basic.Gather)).model(basic.Gather), values, index
    )


def test_rows_that_depend_on_each_other_are_refused_with_the_bound(serve):
    model = serve(entry(merging.SoftmaxAcross)).model(merging.SoftmaxAcross)
    assert "dim 0 (batch) must be 1..64" in refusal(model, torch.ones(65, 4))


def test_batching_off_neither_fills_nor_splits(serve):
    model = serve(entry(basic.SinCos, batching="off")).model(basic.SinCos)
    assert "the model takes [32, 64]" in refusal(model, *eager(basic.SinCos).call(5).args)


def test_near_lengths_share_a_batch_and_come_back_trimmed(serve):
    server = serve(entry(lengths.Masked, inputs=PADS, batching=together(5)))
    server.assert_matches_eager(lengths.Masked, rows=((1, 8), (2, 10), (1, 12), (1, 11)))
    assert server.metric("batch_size_count", lengths.Masked) == 1
    assert server.metric("input_bytes_total", lengths.Masked) == 51 * 16
    assert server.metric("padding_bytes_total", lengths.Masked) == 9 * 16


@pytest.mark.parametrize("case", [lengths.Masked, lengths.BlockMasked])
def test_any_length_equals_eager(serve, case):
    server = serve(entry(case, inputs=PADS, batching={"max_delay": "5ms"}))
    server.assert_matches_eager(case, rows=((1, 1), (2, 5), (70, 6), (1, 7), (3, 127), (1, 128)))
    assert "must be 1..128" in refusal(server.model(case), **eager(case).call(1, 129).kwargs)


def test_a_static_length_is_padded_to_and_only_its_own_axes_are_trimmed(serve):
    server = serve(entry(lengths.StaticMasked, inputs=PADS))
    server.assert_matches_eager(lengths.StaticMasked, rows=((1, 1), (1, 9), (1, 16)))
    two_rows = eager(lengths.StaticMasked).call(2)
    assert "the model takes [1, ids.1]" in refusal(
        server.model(lengths.StaticMasked), **two_rows.kwargs
    )


@pytest.mark.parametrize("case", [lengths.Masked, lengths.BlockMasked, lengths.StaticMasked])
def test_padding_that_changes_a_result_fails_the_load(tmp_path, case):
    error = load_error(tmp_path, entry(case, inputs=PADS | {"mask": {"pad": 1}}))
    assert 'padding "ids.1" changes output' in error


def test_padding_is_verified_on_values_on_both_sides_of_the_pad(serve, tmp_path):
    error = load_error(tmp_path, entry(lengths.Peak, inputs={"input_0": {"pad": 0}}))
    assert 'changes output "output_0"' in error

    server = serve(entry(lengths.Peak, inputs={"input_0": {"pad": "-.inf"}}, batching=together(2)))
    server.assert_matches_eager(lengths.Peak, rows=((1, 4), (1, 6)))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"ids": {"pad": 0}}, 'with input "mask", which needs a `pad` too'),
        (PADS | {"ids": {"pad": 0.5}}, "is int64, which cannot hold the pad 0.5"),
    ],
)
def test_a_pad_that_cannot_work_is_explained(tmp_path, inputs, message):
    assert message in load_error(tmp_path, entry(lengths.Masked, inputs=inputs))


def test_traffic_that_lengths_keep_apart_gets_one_hint(serve):
    server = serve(entry(lengths.Masked, batching={"max_delay": "1h", "max_queue": 12}))
    with ThreadPoolExecutor(12) as pool:
        for length in range(1, 13):
            pool.submit(
                server.model(lengths.Masked), **eager(lengths.Masked).call(1, length).kwargs
            )
        server.wait_for_metric(1, "batch_size_count", lengths.Masked)
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
    assert server.log.count("requests of different shapes") == 1
    assert '    inputs:\n      "ids": {pad: 0}\n      "mask": {pad: 0}\n' in server.log
