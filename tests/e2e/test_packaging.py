"""The other shapes that a package can have."""

import pytest
import torch

from tests.e2e.harness import assert_same, entry, inspect, load_error, refusal, run, shapes
from tests.models import packaging
from tests.models.case import eager, expected, operator_library, package

BARE_INPUTS = {name: {"dtype": "float32", "shape": ["batch", 4]} for name in ("input_0", "shift")}


@pytest.mark.parametrize("case", [packaging.PickledWeights, packaging.WeightsBlob])
def test_weights_beside_the_library_are_loaded(serve, case):
    serve(entry(case, instances=2)).assert_matches_eager(case, rows=(1, 2, 3) * 4)


def test_weights_that_were_left_out_are_refused(tmp_path):
    error = load_error(tmp_path, entry(packaging.NoWeights))
    assert "it does not hold its weights; export it with" in error


def test_the_manifest_picks_one_of_several_models(serve, tmp_path):
    case = packaging.TwoModels
    assert 'choose from "net", "net2"' in load_error(tmp_path, entry(case))

    server = serve(entry(case, model="net"), entry(case, model="net2", name="other"))
    server.assert_matches_eager(case)
    call = eager(case).call(2)
    other = server.model("other")(call.args[0], **call.kwargs)
    assert_same(other, expected(case, call) + eager(case).view.sum(0) * 2)


def test_an_exported_program_names_positional_arguments():
    report = inspect(package(packaging.TwoModels), "--model", "net")
    assert shapes(report["inputs"]) == [("x", "batch, 4"), ("shift", "batch, 4")]
    assert report["inputs"][0]["sources"]["name"] == "exported program"


def test_a_bare_library_asks_for_what_it_cannot_tell(tmp_path):
    error = load_error(tmp_path, entry(packaging.BareLibrary))
    assert '"shift": {dtype: float32, shape: [batch, 8]}' in error
    error = load_error(tmp_path, entry(packaging.BareLibrary, inputs=BARE_INPUTS))
    assert 'dims: {"batch": [1, 64]}' in error


def test_a_bare_library_serves_as_the_manifest_describes_it(serve):
    server = serve(entry(packaging.BareLibrary, inputs=BARE_INPUTS, dims={"batch": [1, 64]}))
    server.assert_matches_eager(packaging.BareLibrary)
    assert "requests are merged" in server.log


@pytest.mark.parametrize(
    ("wrong", "most", "complaint"),
    [
        ({"dtype": "float64"}, 64, "dtype"),
        ({"shape": ["batch", 5]}, 64, "dim value"),
        ({}, 100, "dim value"),
    ],
)
def test_a_bare_library_checks_the_manifest(tmp_path, wrong, most, complaint):
    inputs = BARE_INPUTS | {"shift": BARE_INPUTS["shift"] | wrong}
    model = entry(packaging.BareLibrary, inputs=inputs, dims={"batch": [1, most]})
    assert complaint in load_error(tmp_path, model)


def test_an_unknown_operator_is_named_and_the_inputs_are_still_shown():
    done = run("inspect", package(packaging.CustomOperator))
    assert "[batch, 4]" in done.stdout
    assert 'custom operator "tests::add_one"' in done.stderr
    assert "op_libraries" in done.stderr


def test_op_libraries_are_loaded_first(serve):
    server = serve(entry(packaging.CustomOperator, op_libraries=[operator_library("add_one.cc")]))
    server.assert_matches_eager(packaging.CustomOperator)


def test_the_export_helper_keeps_names_bounds_and_ranges(serve):
    case = packaging.WithHelper
    report = inspect(package(case))
    assert shapes(report["inputs"]) == [("ids", "rows, length"), ("weights", "rows, length")]
    assert [dim["bounds"] for dim in report["dims"]] == [[1, 32], [2, 50]]

    server = serve(entry(case))
    server.assert_matches_eager(case)
    error = refusal(server.model(case), ids=torch.tensor([[5, 100]]), weights=torch.ones(1, 2))
    assert "holds 100 at [0, 1], but its range is 0..99" in error
