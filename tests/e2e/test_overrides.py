"""What a manifest adds to a package, and where it may not contradict it."""

import numpy as np
import pytest
import torch

from tests.e2e.harness import assert_same, entry, load_error, refusal
from tests.models.basic import Gather, Mlp
from tests.models.case import eager, expected
from tests.models.merging import OffsetIds
from tests.models.signatures import LeadingConstant


def test_tensors_and_dims_can_be_named(serve):
    inputs = {"input_0": {"name": "features", "dtype": "float32", "shape": ["rows", 500]}}
    outputs = {"output_0": {"name": "logits"}}
    server = serve(entry(Mlp, inputs=inputs, outputs=outputs, dims={"rows": [2, 8]}))
    model = server.model(Mlp, outputs=["logits"])
    call = eager(Mlp).call(2)
    assert_same(model(features=call.args[0])["logits"], expected(Mlp, call))
    for rows in (1, 9):
        assert "dim 0 (rows) must be 2..8" in refusal(model, features=torch.ones(rows, 500))


def test_ordinal_inputs_can_get_their_keywords_back(serve):
    inputs = {"input_0": {"name": "x"}, "input_1": {"name": "y"}}
    serve(entry(LeadingConstant, inputs=inputs)).assert_matches_eager(LeadingConstant)


def test_a_range_refuses_a_value_before_the_model_sees_it(serve):
    model = serve(entry(Gather, inputs={"input_1": {"range": [0, 7]}})).model(Gather)
    error = refusal(model, torch.zeros(1, 8, dtype=torch.int64), torch.tensor([[0, -1, 7]]))
    assert 'input "input_1" holds -1 at [0, 1], but its range is 0..7' in error


@pytest.mark.parametrize(
    ("settings", "both_values"),
    [
        ({"inputs": {"input_0": {"dtype": "float16"}}}, ["float32", "float16"]),
        ({"inputs": {"input_0": {"shape": [-1, 512]}}}, ["size 500", "[-1, 512]"]),
        ({"inputs": {"input_0": {"shape": [-1, 1, 500]}}}, ["rank 2", "[-1, 1, 500]"]),
        ({"outputs": {"output_0": {"shape": [-1, 64]}}}, ["[batch, 128]", "[-1, 64]"]),
        ({"outputs": {"output_0": {"dtype": "int64"}}}, ["float32", "int64"]),
        ({"dims": {"batch": [100, 200]}}, ["1..64", "100..200"]),
        ({"inputs": {"input0": {"name": "x"}}}, ['"input0"', 'did you mean "input_0"?']),
        ({"device": "cuda:0"}, ["compiled for cpu", "set to run on cuda:0"]),
    ],
)
def test_a_contradiction_fails_the_load_with_both_values(tmp_path, settings, both_values):
    error = load_error(tmp_path, entry(Mlp) | settings)
    assert all(value in error for value in both_values), error


def test_a_model_that_aborts_on_every_probe_asks_for_a_sample(tmp_path):
    error = load_error(tmp_path, entry(OffsetIds))
    assert "its process died (Aborted)" in error
    assert "add `sample: FILE.npz`" in error


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_sample_lets_it_load_and_merge(serve, tmp_path, save):
    save(tmp_path / "ids.npz", input_0=eager(OffsetIds).call(3).args[0])
    server = serve(entry(OffsetIds, sample="ids.npz"))
    assert server.model(OffsetIds).signature().max_batch_size == 64
    server.assert_matches_eager(OffsetIds)


def test_a_sample_must_be_a_valid_request(tmp_path):
    np.savez(tmp_path / "x.npz", input_0=np.ones((2, 500)))
    error = load_error(tmp_path, entry(Mlp, sample="x.npz"))
    assert 'x.npz: input "input_0" is float64, but the model takes float32' in error
