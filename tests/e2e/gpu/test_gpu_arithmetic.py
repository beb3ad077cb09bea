"""Models whose kernels the stand-in cannot run."""

import pytest
import torch

from tests import stand_in
from tests.e2e.harness import entry
from tests.models import basic, lengths, merging, signatures
from tests.models.case import eager, expected

pytestmark = [pytest.mark.gpu, stand_in.never]
TF32 = 1e-2


@pytest.mark.parametrize(
    "case",
    [
        *basic.ALL,
        signatures.EveryDtype,
        signatures.Positives,
        signatures.Strided,
        signatures.WritesToInput,
    ],
)
def test_equals_eager(serve, case):
    server = serve(entry(case, "cuda"), entry(case, "cuda", name="graphs", cuda_graphs=True))
    for name in (case, "graphs"):
        server.assert_matches_eager(case, rows=(1, 2, 3, 8) * 4, tolerance=TF32, served_as=name)


def test_a_mask_lets_lengths_share_a_batch(serve):
    inputs = {"ids": {"pad": 0}, "mask": {"pad": 0}}
    server = serve(entry(lengths.Masked, "cuda", inputs=inputs))
    server.assert_matches_eager(
        lengths.Masked, rows=((1, 9), (2, 10), (70, 12)) * 4, tolerance=TF32
    )


@pytest.mark.parametrize("case", [merging.MaxAcross, merging.GatherAcross])
def test_probes_find_rows_that_depend_on_each_other(serve, case):
    assert "requests are not merged: a row of" in serve(entry(case, "cuda")).log


def test_tf32_trades_accuracy(serve):
    server = serve(*(entry(basic.Mlp, "cuda", name=str(on), tf32=on) for on in (True, False)))
    call = eager(basic.Mlp).call(64)
    rounded, exact = (
        torch.dist(server.model(name)(*call.args), expected(basic.Mlp, call))
        for name in ("True", "False")
    )
    assert rounded > 10 * exact
