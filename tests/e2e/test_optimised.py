"""What the export helper does for speed, and the variants of a model in one archive."""

import zipfile

import pytest
import torch

import aotiserve
from aotiserve._export.int8 import _round
from aotiserve._export.loading import load
from aotiserve._export.precision import _loss, use_bfloat16
from tests.e2e.harness import Server, entry, inspect, run, write_manifest
from tests.models.case import eager, expected, package
from tests.models.optimised import Convolutions, Int8Tokens, Quick, TellingVariant, WideVariant


def source_of(case):
    with zipfile.ZipFile(package(case)) as archive:
        (name,) = (n for n in archive.namelist() if "/model/" in n and n.endswith(".wrapper.cpp"))
        return archive.read(name).decode()


def test_winograd_and_a_variant_answer_as_eager_does(tmp_path):
    assert "first_weight" not in source_of(Convolutions)
    assert "conv2d_replaced" in source_of(Convolutions)
    with Server(write_manifest(tmp_path, entry(Convolutions))) as server:
        assert "a variant runs batch=1 and takes another" in server.log
        for rows in (1, 3, 20):
            server.assert_matches_eager(Convolutions, rows=[rows])


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_a_variant_runs_only_the_sizes_that_it_fits(tmp_path, isolation):
    manifest = write_manifest(tmp_path, entry(TellingVariant, isolation=isolation, instances=2))
    with Server(manifest) as server:
        model = server.model(TellingVariant)
        assert model(torch.zeros(1, 2)).unique().tolist() == [TellingVariant.mark]
        assert model(torch.zeros(2, 2)).unique().tolist() == [0]


def test_a_variant_is_remembered_with_the_probes(tmp_path):
    manifest = write_manifest(tmp_path, entry(TellingVariant))
    for _ in range(2):
        with Server(manifest, env={"AOTISERVE_CACHE": str(tmp_path / "cache")}) as server:
            assert server.model(TellingVariant)(torch.zeros(1, 2)).all()


def test_a_variant_that_disagrees_is_not_used(tmp_path):
    with Server(write_manifest(tmp_path, entry(TellingVariant, tolerance=1e-6))) as server:
        assert "its variant 1 is not used: it changes output" in server.log
        assert not server.model(TellingVariant)(torch.zeros(1, 2)).any()


def test_a_variant_is_used_whatever_the_manifest_calls_the_dims(tmp_path):
    inputs = {"x": {"shape": ["rows", "columns"]}}
    with Server(write_manifest(tmp_path, entry(WideVariant, inputs=inputs))) as server:
        assert "a variant runs rows=1, columns=1..32" in server.log


def test_inspect_lists_variants():
    assert inspect(package(Convolutions))["variants"] == ["batch=1"]
    assert "variants: a variant runs batch=1" in run("inspect", package(Convolutions)).stdout


def test_inspect_lists_optimisations():
    listed = "optimisations: frozen weights, Winograd, own float32 products\n"
    assert listed in run("inspect", package(Convolutions)).stdout
    assert inspect(package(WideVariant))["optimisations"] == []
    assert inspect(package(TellingVariant))["optimisations"] is None


def test_a_package_that_this_process_cannot_load_is_run_in_a_child(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("version `CXXABI_1.3.15' not found")

    path, call = package(Quick), eager(Quick).call(3)
    monkeypatch.setattr(torch._inductor, "aoti_load_package", refuse)
    loaded = load(path)
    torch.testing.assert_close(loaded(*call.args), expected(Quick, call))
    with pytest.raises(RuntimeError, match="inputs"):
        loaded.loader.boxed_run([])


def test_int8_is_close_and_no_row_depends_on_its_neighbours(tmp_path):
    report = inspect(package(Int8Tokens))
    assert "own int8 products" in report["optimisations"]
    assert report["batching"]["merges"]
    (x,), _ = call = eager(Int8Tokens).call(3, 7)
    wanted = expected(Int8Tokens, call)
    with Server(write_manifest(tmp_path, entry(Int8Tokens))) as server:
        model = server.model(Int8Tokens)
        got = model(x)
        assert torch.equal(model(torch.cat([x, 1000 * x]))[:3], got)
    assert 0 < (got - wanted).norm() / wanted.norm() < 0.02


def test_int8_rounds_weights_so_that_errors_cancel_on_usual_inputs():
    weight, inputs = 10 * torch.randn(32, 64), torch.randn(100, 3) @ torch.randn(3, 64)
    rounded = _round(weight.double(), inputs.double()).float()
    assert torch.equal(rounded, rounded.round().clamp(-63, 63))
    nearest = weight.round().clamp(-63, 63)
    assert (inputs @ (rounded - weight).T).norm() < 0.5 * (inputs @ (nearest - weight).T).norm()


@pytest.mark.slow
@pytest.mark.compiles
def test_a_loss_past_the_limit_writes_nothing(tmp_path):
    model, path = torch.nn.Sequential(torch.nn.Linear(32, 32)), tmp_path / "m.pt2"
    options = {"precision": "bfloat16", "max_loss": 1e-5, "optimize": False}
    with pytest.raises(RuntimeError, match=r"bfloat16 has a loss of 0\.00\d+, over the limit"):
        aotiserve.export(model, path, (torch.randn(2, 32),), **options)
    assert not list(tmp_path.iterdir())


def test_a_masked_value_hides_no_loss():
    got, wanted = torch.tensor([[3, -1e9]]), torch.tensor([[2, -1e9]])
    assert _loss(got, wanted) == 0.5
    assert _loss(torch.tensor([[1, 2e-9]]), torch.tensor([[1, 1e-9]])) < 1e-8


class Repeated(torch.nn.Linear):  # As ALBERT's one layer is.
    def forward(self, x):
        for _ in range(8):
            x = super().forward(x).tanh()
        return x


@pytest.mark.parametrize(
    ("layer", "precision"),
    [(Repeated, None), (Repeated, "int8"), (Repeated, "bfloat16"), (torch.nn.GRU, None)],
)
@pytest.mark.slow
@pytest.mark.compiles
def test_a_weight_that_is_used_many_times_is_stored_once(tmp_path, layer, precision):
    x, model = torch.randn(8, 1, 1024), layer(1024, 1024)
    options = {"precision": precision, "samples": [(x,)], "max_loss": 1}
    path = aotiserve.export(model, tmp_path / "m.pt2", (x,), **options)
    assert path.stat().st_size < sum(x.nbytes for x in model.parameters()) + 3e6


@pytest.mark.slow
@pytest.mark.compiles
def test_bfloat16_compiles_a_layer_whose_result_is_unused(tmp_path):
    class Unused(torch.nn.Linear):  # As the pooler is in an encoder of sentences.
        def forward(self, x):
            torch.nn.functional.linear(x + 1, self.weight, self.bias)
            return super().forward(x)

    x, model = torch.randn(2, 32), Unused(32, 32)
    path = aotiserve.export(model, tmp_path / "m.pt2", (x,), precision="bfloat16")
    got = torch._inductor.aoti_load_package(str(path))(x)
    torch.testing.assert_close(got, model(x), atol=0.05, rtol=0)


def test_bfloat16_leaves_the_model_and_its_interface_in_float32():
    model, call = eager(Convolutions), eager(Convolutions).call(2)
    module = torch.export.export(model, *call).module()
    use_bfloat16(module)
    got, wanted = module(*call.args), expected(Convolutions, call)
    assert got.dtype == model.first.weight.dtype == torch.float32
    assert 1e-5 < (got - wanted).norm() / wanted.norm() < 0.02
