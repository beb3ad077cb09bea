"""Known answers on the CPU, and other guards of a model's numbers. gpu/ has those of a GPU."""

import io
import zipfile

import numpy as np
import pytest
import torch

from tests.e2e.harness import entry, load_error
from tests.models.basic import Mlp
from tests.models.case import eager, has_bfloat16, package
from tests.models.optimised import Convolutions, Int8Tokens
from tests.models.precisions import BFloat16Product


def edited(case, folder, edit):
    """An entry for a copy of the package, after `edit` has changed the arrays of its answers."""
    path = folder / "edited.pt2"
    with zipfile.ZipFile(package(case)) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("known_answers.npz"):
                edit(arrays := dict(np.load(io.BytesIO(content))))
                np.savez(file := io.BytesIO(), **arrays)
                content = file.getvalue()
            new.writestr(name, content)
    return entry(case) | {"path": str(path)}


@pytest.mark.parametrize("case", [Convolutions, Int8Tokens])
@pytest.mark.parametrize("isolation", ["none", "process"])
def test_a_package_from_the_helper_proves_itself(serve, case, isolation):
    server = serve(entry(case, isolation=isolation, instances=2))
    assert "known answers: 2 of 2 pass (" in server.log
    assert server.metric("batch_size_count", case) == 0


def test_a_stock_package_has_none(serve):
    assert "known answer" not in serve(entry(Mlp)).log


@pytest.mark.parametrize("case", [Convolutions, Int8Tokens])
def test_a_wrong_answer_fails_every_load(tmp_path, case):
    def change(arrays):
        arrays["1/output/0"] = np.roll(arrays["1/output/0"], 1)

    model, cache = edited(case, tmp_path, change), {"AOTISERVE_CACHE": str(tmp_path / "cache")}
    for _ in range(2):  # The second has the probes' results from the cache.
        error = load_error(tmp_path, model, cache)
        assert "a known answer is wrong on cpu, in instance 1" in error
        assert "differs from eager PyTorch's, by" in error


def test_answers_in_a_later_format_ask_for_an_upgrade(tmp_path):
    model = edited(Convolutions, tmp_path, lambda arrays: arrays.update({"0/state/0": np.ones(1)}))
    assert "which this server cannot read; upgrade it" in load_error(tmp_path, model)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_an_output_that_must_be_finite_fails_only_its_own_request(serve, value):
    batching = {"max_batch_size": 8, "max_delay": "1m"}
    server = serve(entry(Mlp, outputs={"output_0": {"finite": True}}, batching=batching))
    offender = eager(Mlp).call(1)
    offender.args[0][0, 0] = value
    error = server.refusal_among_others(Mlp, offender)
    assert error.startswith("INTERNAL")
    assert "holds NaN or infinity, so the model's dtype may be too narrow" in error


def test_only_a_package_has_finite_outputs(tmp_path):
    step = {"name": "s", "python": "s.py:f", "outputs": {"y": {"finite": True}}}
    assert "`finite` does not apply to a Python step" in load_error(tmp_path, step)


def test_bfloat16_products_are_served_only_where_the_cpu_has_instructions(serve, tmp_path):
    if has_bfloat16():
        serve(entry(BFloat16Product)).assert_matches_eager(BFloat16Product, tolerance=0.05)
    else:
        assert "could run thousands of times slower" in load_error(tmp_path, entry(BFloat16Product))
