"""What `aotiserve inspect` and GetSignature read from a package."""

import re

import pytest
import torch

from tests.e2e.harness import entry, inspect, refusal, run, shapes
from tests.models import basic, cuda, signatures
from tests.models.case import package


def test_parameters_are_not_inputs():
    report = inspect(package(basic.Mlp))
    (x,), (y,) = report["inputs"], report["outputs"]
    assert (x["name"], x["dtype"], x["shape"]) == ("input_0", "float32", [-1, 500])
    assert (y["name"], y["dtype"], y["shape"]) == ("output_0", "float32", [-1, 128])
    assert report["dims"] == [{"name": "batch", "bounds": [1, 64], "source": "wrapper"}]
    assert report["batching"]["max_batch_size"] == 64
    assert report["warnings"] == []


def test_the_table_gives_each_fact_and_its_source():
    table = re.sub(r" \(rounding of up to .*\)", "", run("inspect", package(basic.Mlp)).stdout)
    url = f"http://127.0.0.1:8000/v2/models/{package(basic.Mlp).stem}"
    assert table.splitlines() == [
        "INPUT    DTYPE    SHAPE         SOURCES",
        "input_0  float32  [batch, 500]  name: call spec, dtype: wrapper, shape: wrapper",
        "",
        "OUTPUT    DTYPE    SHAPE         SOURCES",
        "output_0  float32  [batch, 128]  name: call spec, dtype: probe, shape: probe",
        "",
        "DIM    BOUNDS  SOURCE",
        "batch  1..64   wrapper",
        "",
        "device: 1 instance on cpu",
        "isolation: none, since it has no integer input and checks no index",
        "batching: requests are merged up to 64 rows: no difference found beside other rows, "
        "at other positions or in batches of 1, 3, 64",
        "optimisations: not recorded; aotiserve.export adds some, and records them",
        "accepted: batch of 1 or more, by filling and splitting",
        "",
        "Serve it with --http-port 8000, and try:",
        f"curl -s {url}/example | curl -s {url}/call -d @-",
    ]


def test_names_follow_the_call_and_leave_out_constants_and_none():
    report = inspect(package(signatures.Nested))
    assert [tensor["name"] for tensor in report["inputs"]] == [
        "input_0.dense", "input_0.sparse", "input_3.0", "input_3.1",
        "extras.größe", "extras.a.b.0", 'extras.say "hi"', "unused",
    ]  # fmt: skip
    assert [tensor["name"] for tensor in report["outputs"]] == [
        "features.dense", "features.sparse", "parts.0", "parts.1.0", "parts.1.1", "it's ü",
    ]  # fmt: skip
    assert report["batching"]["merges"]


def test_names_are_ordinal_where_a_constant_hides_the_order():
    report = inspect(package(signatures.LeadingConstant))
    assert shapes(report["inputs"]) == [("input_0", "2, 4"), ("input_1", "2, 4")]
    assert "inputs are numbered" in report["warnings"][0]


@pytest.mark.parametrize(
    ("case", "inputs", "outputs"),
    [
        (basic.SinCos, ["32, 64", "32, 64"], ["32, 10"]),
        (basic.Expand, ["batch, 1", "batch, input_1.1"], ["batch, input_1.1", ""]),
        (
            signatures.Derived,
            ["batch, 4*k", "batch, input_1.1", "batch, input_1.1+1", "batch, input_3.1"],
            ["batch, k", "batch, input_1.1", "batch"],
        ),
        (signatures.SizedByValue, ["batch, 2", ""], ["?, ?"]),
        (signatures.Frames, ["batch, input_0.1"], ["batch, 1, ?"]),
    ],
)
def test_shapes_are_formulas_over_the_dims(case, inputs, outputs):
    report = inspect(package(case))
    assert [shape for _, shape in shapes(report["inputs"])] == inputs
    assert [shape for _, shape in shapes(report["outputs"])] == outputs


def test_every_dtype_keeps_torch_s_name():
    report = inspect(package(signatures.EveryDtype))
    names = [str(dtype).removeprefix("torch.") for dtype in signatures.DTYPES] + ["float32"]
    assert [tensor["dtype"] for tensor in report["inputs"]] == names
    assert [tensor["dtype"] for tensor in report["outputs"]] == names


def test_a_bound_that_a_convolution_narrowed_gets_a_warning():
    (warning,) = inspect(package(signatures.Strided))["warnings"]
    assert '"batch" was compiled for 1..15 only' in warning


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_sizes_at_which_a_model_reads_past_its_inputs_are_refused(serve, isolation):
    model = serve(entry(signatures.UnstatedRelation, isolation=isolation)).model("UnstatedRelation")
    for x, y in ((9, 9), (300, 2), (1, 1)):
        assert model(torch.ones(2, x), torch.ones(2, y)).tolist() == [[2] * y] * 2
    for x, y in ((8, 9), (2, 300), (1, 2)):
        error = refusal(model, torch.ones(2, x), torch.ones(2, y))
        assert error.startswith("INVALID_ARGUMENT")
        assert "input_1.1 <= input_0.1" in error


def test_a_length_with_no_bound_gets_a_warning():
    (warning,) = inspect(package(signatures.Derived))["warnings"]
    assert 'nothing bounds "input_3.1"' in warning


def test_a_size_at_which_a_model_reads_before_its_input_is_not_accepted():
    assert inspect(package(cuda.LastTwo))["dims"][0]["bounds"] == [2, 64]


def test_get_signature_gives_dims_and_bounds(serve):
    signature = serve(entry(signatures.Derived)).model(signatures.Derived).signature()
    bounds = [
        (d.name, d.bounds.min, d.bounds.HasField("max") and d.bounds.max) for d in signature.dims
    ]
    assert bounds == [
        ("batch", 1, False),
        ("k", 1, 16),
        ("input_1.1", 1, 30),
        ("input_3.1", 1, False),
    ]
    assert list(signature.inputs[0].shape) == [-1, -1]
    assert list(signature.inputs[0].formulas) == ["batch", "4*k"]
    assert signature.max_batch_size == 64
