"""The export helper's own kernels, in real packages, with the instructions of each kind of CPU."""

import re
import subprocess
import zipfile

import pytest
import torch
from torch.nn import functional

from aotiserve._export.int8 import Int8
from aotiserve._export.kernels.attention import use_attention
from aotiserve._export.kernels.linear import use_products
from tests.e2e.harness import Server, entry, inspect, write_manifest
from tests.models.case import eager, expected, export_all, package
from tests.models.kernels import Attentions, BFloat16Products, Int8Products, Products

ERRORS = {Products: 1e-5, BFloat16Products: 0.01, Int8Products: 0.05}  # Of a usual row.


@pytest.fixture(scope="module", params=[("native", 3), ("avx2", 1), ("avx2", 7)], ids=str)
def server(request, tmp_path_factory):
    (vectors, threads), cases = request.param, [*ERRORS, Attentions]
    export_all(cases, "cpu")
    models = [entry(case, threads=threads, batching=False) for case in cases]
    env = {"ATEN_CPU_CAPABILITY": vectors} if vectors != "native" else {}
    with Server(write_manifest(tmp_path_factory.mktemp("kernels"), *models), env=env) as started:
        yield started


@pytest.mark.parametrize("case", ERRORS)
def test_products_match_eager_for_any_number_of_rows(server, case):
    for rows, length in [*((1, n) for n in range(1, 14)), (1, 96), (1, 97), (5, 271)]:
        call = eager(case).call(rows, length)
        for got, wanted in zip(server.model(case)(*call.args), expected(case, call), strict=True):
            assert (got - wanted).norm(dim=2).max() < ERRORS[case] * wanted.norm(dim=2).mean()


@pytest.mark.parametrize("case", ERRORS)
@pytest.mark.parametrize("feature", [0, 260])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_and_no_other(server, case, feature, value):
    (x,), _ = eager(case).call(1, 9)
    clean = server.model(case)(x)
    x[0, 4, feature] = value
    for got, wanted in zip(server.model(case)(x), clean, strict=True):
        assert not got[0, 4].isfinite().all()
        got[0, 4] = wanted[0, 4]
        assert torch.equal(got, wanted)


def test_attention_matches_eager_with_each_kind_of_mask(server):
    for sizes in [(1, 1, 1), (2, 6, 16), (3, 7, 17), (2, 13, 8), (1, 70, 65), (2, 131, 199)]:
        call = eager(Attentions).call(*sizes)
        call.args[3][-1] = sizes[0] == 1  # A row that sees no key gives zeros.
        got = server.model(Attentions)(*call.args)
        torch.testing.assert_close(got, expected(Attentions, call), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    ("case", "optimisation"),
    [
        (Products, "own float32 products"),
        (BFloat16Products, "own bfloat16 products"),
        (Int8Products, "own int8 products"),
        (Attentions, "own attention"),
    ],
)
def test_these_models_use_the_kernels(case, optimisation):
    assert inspect(package(case))["optimisations"] == ["frozen weights", optimisation]


@pytest.mark.parametrize("case", [BFloat16Products, Int8Products])
def test_the_server_allows_for_the_rounding_inside_a_product(case):
    assert inspect(package(case))["batching"]["merges"]


def test_a_package_for_any_cpu_has_avx512_only_in_the_kernels_that_ask_first(tmp_path):
    with zipfile.ZipFile(package(Products)) as archive:
        library = archive.extract(
            next(x for x in archive.namelist() if x.endswith(".so")), tmp_path
        )
    objdump = subprocess.check_output(["g++", "-print-prog-name=objdump"], text=True).strip()
    listing = subprocess.check_output([objdump, "-dC", library], text=True)
    functions = re.split(r"\n\n(?=\w+ <)", listing)
    wide = [x.partition("\n")[0] for x in functions if re.search(r"\n +\w+:\t62 .*\tv", x)]
    assert wide
    assert [name for name in wide if "kernels::avx512::" not in name] == []


class Awkward(torch.nn.Module):
    """What a rewrite could get wrong."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (torch.nn.Linear(130, 130) for _ in range(3))

    def forward(self, x):
        x = x.clone()
        before, twin = self.a(x), self.c(x)
        x[:, 0] = 9
        after = self.b(x).relu_()
        shared = self.a(after)
        transposed = torch.addmm(self.a.bias, after, self.a.weight)
        rough = functional.gelu(self.b(3 * shared), approximate="tanh")
        heads = twin.view(1, -1, 2, 65).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads)
        scores = heads @ heads.flip(2).transpose(2, 3) / 3
        scores += twin[:, :3]
        weights = (scores + twin[0, :3]).softmax(-1, dtype=torch.float32).to(torch.float32)
        mixed = mixed + functional.dropout(weights, 0.5, training=False) @ heads
        return before.view(-1), after, shared, functional.gelu(shared), transposed, rough, mixed


@pytest.mark.parametrize("precision", ["float32", "int8"])
@torch.no_grad()
def test_the_rewrites_keep_what_a_graph_means(precision):
    model, x = Awkward(), torch.randn(3, 130)
    module = torch.export.export(model, (x,)).module()
    rewrite = Int8(module, [((x,), {})]) if precision == "int8" else use_products
    rewrite(module)
    use_attention(module)
    assert not re.search(r"aten\.(linear|addmm|scaled|softmax|matmul)", module.code)
    margin = 0.05 if precision == "int8" else 1e-5
    torch.testing.assert_close(module(x), model(x), rtol=0, atol=margin)


class NearlyAttention(torch.nn.Module):
    def forward(self, x):
        kept = (x @ x.mT).softmax(-1)
        across = (x @ x.mT).softmax(2) @ x
        scaled_late = ((x @ x.mT + x[..., :3]) * 2).softmax(-1) @ x
        dropped = functional.dropout((x @ x.mT).softmax(-1), 0.5) @ x
        widened = (x[:1] @ x[:1].mT + x[..., :3]).softmax(-1) @ x[:1]
        return kept, kept @ x, across, scaled_late, dropped, widened


def test_what_only_resembles_attention_is_left_alone():
    module = torch.export.export(NearlyAttention(), (torch.randn(2, 2, 3, 8),)).module()
    before = module.code
    use_attention(module)
    assert module.code == before
