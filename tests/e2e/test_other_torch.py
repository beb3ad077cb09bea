"""Packages that older releases of torch exported. Every other test uses the pinned one."""

import os

import pytest
from torch.torch_version import TorchVersion

from tests.e2e.harness import load_error, refusal
from tests.models import basic, merging, packaging, signatures
from tests.models.case import eager, package

pytestmark = [
    pytest.mark.other_torch,
    pytest.mark.slow,
    pytest.mark.parametrize("version", os.environ.get("OTHER_TORCH", "2.9.0 2.11.0").split()),
]


def old(case, version, **settings):
    return {"name": case.__name__, "path": str(package(case, torch_version=version)), **settings}


@pytest.mark.parametrize(
    ("case", "merges"),
    [
        (basic.Mlp, True),
        (basic.Expand, False),
        (signatures.Nested, True),
        (signatures.EveryDtype, False),
        (signatures.Strided, True),
        (signatures.Positives, False),
        (merging.MaxAcross, False),
        (packaging.WithHelper, True),
    ],
)
def test_equals_eager(serve, version, case, merges):
    server = serve(old(case, version))
    server.assert_matches_eager(case)
    assert ("requests are merged" in server.log) == merges


def test_shared_dims_are_enforced(serve, version):
    model = serve(old(basic.Gather, version)).model(basic.Gather)
    values, index = eager(basic.Gather).call(3).args
    assert "dim 0 (batch) must be 3" in refusal(model, values, index[:2])


def test_state_is_found(serve, version):
    assert "it keeps state" in serve(old(merging.Counter, version)).log


def test_a_derived_dim_that_it_does_not_state_is_asked_for(serve, tmp_path, version):
    case = signatures.Derived
    if TorchVersion(version) < "2.13":
        assert "give the shapes in the manifest" in load_error(tmp_path, old(case, version))
    inputs = {"input_1": {"shape": ["batch", "j"]}, "input_2": {"shape": ["batch", "j+1"]}}
    serve(old(case, version, inputs=inputs)).assert_matches_eager(case)
