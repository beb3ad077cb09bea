"""aotiserve.export's metadata and its check. test_packaging.py serves a package that it wrote."""

import io
import json
import warnings
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch._inductor.package
from torch.export import Dim

import aotiserve
from aotiserve._export import helper
from aotiserve._export.metadata import describe
from tests.models.case import BATCH, eager
from tests.models.signatures import Derived, Nested


def metadata(model, args, kwargs=None, dynamic_shapes=None):
    program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    return describe(model, program, dynamic_shapes)


def test_derived_dims_keep_their_names_and_bounds():
    assert metadata(eager(Derived), *eager(Derived).call(3), Derived.dynamic_shapes) == {
        "format": 1,
        "arguments": ["quads", "short", "long", "free"],
        "inputs": [
            {"leaf": 0, "shape": ["batch", "4*k"]},
            {"leaf": 1, "shape": ["batch", "j"]},
            {"leaf": 2, "shape": ["batch", "j + 1"]},
            {"leaf": 3, "shape": ["batch", "n"]},
        ],
        "dims": {"batch": [1, 64], "k": [1, 16], "j": [2, 30], "n": [1, None]},
    }


def test_leaves_count_constants_and_none():
    described = metadata(eager(Nested), *eager(Nested).call(3), Nested.dynamic_shapes)
    assert [entry["leaf"] for entry in described["inputs"]] == [0, 1, 4, 5, 6, 7, 8, 9]
    assert all(entry["shape"] == ["batch", "4"] for entry in described["inputs"])


class Sum(torch.nn.Module):
    def forward(self, x, *rest, **named):
        return x + sum(rest) + sum(named.values())


def test_automatic_dims_are_named_and_shared():
    auto = {0: Dim.AUTO, 1: Dim.DYNAMIC}
    args = (torch.ones(3, 5), torch.ones(3, 5))
    described = metadata(Sum(), args, {}, {"x": auto, "rest": (auto,)})
    assert [entry["shape"] for entry in described["inputs"]] == [["batch", "x_1"]] * 2
    assert (described["arguments"], described["dims"]) == (["x"], {})


class Lookup(torch.nn.Module):
    def __init__(self, prepare):
        super().__init__()
        self.prepare = prepare
        self.large, self.small = torch.nn.Embedding(100, 2), torch.nn.Embedding(10, 2)

    def forward(self, ids):
        return self.large(self.prepare(ids)) + self.small(self.prepare(ids))


def overwrite_first(ids):
    ids[:, 0] = 0
    return ids


@pytest.mark.parametrize(
    ("prepare", "bounds"),
    [
        (lambda ids: ids, [0, 9]),
        (lambda ids: ids.t().reshape(-1).long(), [0, 9]),
        (lambda ids: ids % 10, None),
        (lambda ids: ids[:, 1:], None),
        (overwrite_first, None),
    ],
)
def test_a_range_is_embedded_only_if_every_value_is_looked_up(prepare, bounds):
    (described,) = metadata(Lookup(prepare), (torch.ones(2, 3, dtype=torch.int32),))["inputs"]
    assert described.get("range") == bounds


class Images(torch.nn.Module):
    """It writes to an input and to a buffer, and a CPU compiles it for at most 15 rows."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 2, 1)
        self.register_buffer("calls", torch.zeros(2, 1, 1))

    def forward(self, a, rest, *, c):
        self.calls += 1
        return self.conv(a.mul_(2) + 10 * rest["b"][0] + 100 * c) + self.calls, None, len(a.shape)


@pytest.mark.slow
@pytest.mark.compiles
def test_arguments_that_share_a_tensor_stay_apart(tmp_path):
    """The one test here that compiles, so it also covers what needs a real package."""

    def images():
        return torch.randn(15, 3, 4, 4).contiguous(memory_format=torch.channels_last)

    model, x, rows = Images(), images(), []
    model.register_forward_pre_hook(lambda _, args: rows.append(args[0].shape[0]))
    original, view = x.clone(), x[:]
    shapes = torch.export.ShapesCollection()
    shapes[x] = shapes[view] = BATCH
    path = tmp_path / "m.pt2"
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*not fully checked")
        aotiserve.export(model, path, (x, {"b": [x]}), {"c": view}, dynamic_shapes=shapes)
    assert torch.equal(x, original)
    assert not model.calls.any()
    checked_rows = [count for count in rows if isinstance(count, int)]

    a, b, c = images(), images(), images()
    got = torch._inductor.aoti_load_package(path)(a.clone(), {"b": [b]}, c=c)
    torch.testing.assert_close(got[0], model(a, {"b": [b]}, c=c)[0], rtol=1e-3, atol=1e-3)
    assert list(dict.fromkeys(checked_rows)) == [15, 14, 2, 1]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *x):
        return self.function(*x)


@pytest.fixture
def export(tmp_path, monkeypatch):
    """export(f, g, x) exports `f` as if the compiler had turned it into `g`, in no time."""

    def run(function, compiled, *args, dims=None, stores_answers=False, **options):
        if not stores_answers:
            monkeypatch.setattr(helper._Export, "try_small_sizes", lambda *_: None)
        loader = SimpleNamespace(boxed_run=lambda inputs: [compiled(*inputs)])
        package = SimpleNamespace(loader=loader)
        monkeypatch.setattr(torch._inductor, "aoti_load_package", lambda *_, **__: package)
        shapes = {"x": dims or (BATCH,) * len(args)}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            path = aotiserve.export(
                Function(function), tmp_path / "m.pt2", args, dynamic_shapes=shapes, **options
            )
        assert zipfile.is_zipfile(path)
        texts = (str(w.message) for w in caught)
        return " ".join(x for x in texts if str(path) in x or "optimisations" in x)

    def package_aoti(path, _):
        with zipfile.ZipFile(path, "w") as archive:
            metadata = json.dumps(run.settings[-1]["aot_inductor.metadata"])
            archive.writestr("m/data/aotinductor/model/m.wrapper_metadata.json", metadata)

    run.settings = []
    monkeypatch.setattr(
        torch._inductor, "aot_compile", lambda *_, options: run.settings.append(options)
    )
    monkeypatch.setattr(torch._inductor.package, "package_aoti", package_aoti)
    return run


@pytest.fixture
def answers(export, tmp_path):
    """As `export`, but it gives the known answers' arrays and then the warnings."""

    def run(*args, **options):
        warning = export(*args, stores_answers=True, **options)
        with zipfile.ZipFile(tmp_path / "m.pt2") as archive:
            files = [archive.read(name) for name in archive.namelist() if name.endswith(".npz")]
        return dict(np.load(io.BytesIO(files[0]))) if files else {}, warning

    return run


def stored_metadata(folder):
    with zipfile.ZipFile(folder / "m.pt2") as archive:
        return json.loads(json.loads(archive.read(archive.namelist()[0]))["aotiserve"])


def input_shapes(arrays):
    return [array.shape for name, array in arrays.items() if name.endswith("/input/0")]


def test_a_model_with_no_dynamic_size_has_its_example_as_a_known_answer(answers):
    arrays, warning = answers(torch.neg, torch.neg, torch.randn(4, 3), dims=(None,))
    assert (input_shapes(arrays), warning) == ([(4, 3)], "")


def test_known_answers_are_the_smallest_call_and_a_larger_one(answers):
    x, dims = torch.randn(4, 32, dtype=torch.bfloat16), ({**BATCH, 1: Dim("n", max=99)},)
    arrays, warning = answers(torch.neg, torch.neg, x, dims=dims)
    assert (input_shapes(arrays), warning) == ([(1, 1), (2, 11)], "")
    np.testing.assert_array_equal(arrays["1/output/0"], -x[:2, :11].float())


@pytest.mark.parametrize(
    ("function", "length", "wanted"),
    [
        (torch.neg, Dim("n", min=5, max=99), [(1, 5), (2, 11)]),
        (torch.neg, 4 * Dim("k", max=99), [(1, 4), (2, 32)]),
        (lambda x: x[:, 1:].sum(1), Dim.AUTO, [(1, 3), (2, 11)]),
        (lambda x: x if x.shape[1] % 8 == 0 else -x, Dim.AUTO, [(1, 8), (2, 16)]),
    ],
)
def test_known_answers_keep_to_the_sizes_that_were_compiled(answers, function, length, wanted):
    arrays, _ = answers(function, function, torch.randn(4, 32), dims=({**BATCH, 1: length},))
    assert input_shapes(arrays) == wanted


@pytest.mark.parametrize(
    ("is_special", "bounds"),
    [
        (lambda rows, n: rows == 1, {"batch": [2, 64], "n": [1, 99]}),
        (lambda rows, n: n == 1 and rows > 1, {"batch": [1, 64], "n": [2, 99]}),
        (lambda rows, n: rows * n == 1, {"batch": [1, 64], "n": [2, 99]}),
    ],
)
def test_a_size_of_1_that_is_compiled_wrongly_is_refused(answers, tmp_path, is_special, bounds):
    def eager_only(x):
        return x * (1.005 if not torch.compiler.is_exporting() and is_special(*x.shape) else 1)

    dims = ({**BATCH, 1: Dim("n", max=99)},)
    arrays, warning = answers(eager_only, torch.clone, torch.randn(4, 32), dims=dims)
    assert "is 1, so the server will refuse that size" in warning
    assert input_shapes(arrays)[0] == (bounds["batch"][0], bounds["n"][0])
    assert stored_metadata(tmp_path)["dims"] == bounds


def test_a_package_that_is_wrong_at_a_small_size_is_not_written(answers):
    with pytest.raises(RuntimeError, match=r"differs from eager PyTorch for inputs of \[2, 3\]"):
        answers(torch.neg, lambda x: -x if len(x) > 2 else x, torch.ones(4, 3))


@pytest.mark.parametrize("shape", [lambda b, t: (b, t // 2, -1), lambda b, t: (b, -1, t // 4)])
def test_a_condition_that_would_divide_by_0_only_rules_that_size_out(answers, shape):
    def fold(x):
        return x.reshape(shape(*x.shape)) + 1

    arrays, warning = answers(fold, fold, torch.randn(4, 32), dims=({0: Dim.AUTO, 1: Dim.AUTO},))
    assert (len(input_shapes(arrays)), warning) == (2, "")


@pytest.mark.parametrize(
    ("function", "conditions"),
    [
        (lambda x, w: x[:, : w.shape[1]] * w, ["1.1 0.1 <="]),
        (lambda x, w: x[:, 1:] * 2, []),
        (lambda x, w: x if x.shape[1] != w.shape[1] else -x, ["0.1 1.1 !="]),
        (lambda x, w: x.sum() + (w if w.shape[1] % 4 == 0 else -w), ["1.1 4 % 0 =="]),
        (lambda x, w: x.reshape(-1).sum() + w.t().contiguous(), []),
    ],
)
def test_the_conditions_that_the_package_needs_are_stored(answers, tmp_path, function, conditions):
    args, dims = (torch.randn(3, 9), torch.randn(3, 8)), ({1: Dim.AUTO},) * 2
    traced = torch.export.export(Function(function), args, dynamic_shapes={"x": dims})
    answers(function, traced.module(check_guards=False), *args, dims=dims)
    stored = stored_metadata(tmp_path).get("conditions", [])
    assert [" ".join(words) for words in stored] == conditions


def test_an_integer_that_a_near_tie_decides_is_not_stored(answers):
    def best(x):
        return x.argmax(1)

    clear = torch.tensor([[0.1, 0.9]] * 4)
    assert "0/output/0" in answers(best, best, clear)[0]
    assert answers(best, best, torch.full((4, 50), 0.3))[0] == {}


def test_a_random_or_unchecked_model_has_no_known_answers(answers):
    assert answers(torch.rand_like, torch.rand_like, torch.ones(4))[0] == {}
    assert answers(torch.neg, torch.neg, torch.ones(4), check=False)[0] == {}


def test_a_package_that_is_wrong_at_a_second_size_replaces_nothing(export, tmp_path):
    (tmp_path / "m.pt2").write_text("old")
    wrong = (lambda x: {"share": x / x.shape[0]}, lambda x: x / 4, torch.ones(4, 2))
    message = r"output\['share'\] differs in 10 of 10 .* 0.25 .* 0.2, .* resized to x_0 \[5, 2\]"
    with pytest.raises(RuntimeError, match=message):
        export(*wrong)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    assert export(*wrong, check=False) == ""


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_huge_values_widen_no_other_margin(export, dtype):
    def masked(x):
        return torch.cat([x, torch.full_like(x, -1e9), torch.full_like(x, -1e9)], 1)

    x = torch.randn(4, 8, dtype=dtype)
    assert export(masked, lambda x: masked(x) * (1 + torch.finfo(dtype).eps), x) == ""
    with pytest.raises(RuntimeError, match="differs in"):
        export(masked, lambda x: masked(x + 0.5), x)


def test_the_second_size_obeys_derived_and_automatic_dims(export):
    def thirds(x, y, z):
        return x.sum() + y.sum() + (z.sum() if z.shape[0] % 3 == 0 else 0)

    def compiled(*inputs):
        sizes.append([len(x) for x in inputs])
        return thirds(*inputs)

    sizes, k = [], Dim("k", max=8)
    dims = ({0: 4 * k}, {0: k + 1}, {0: Dim.AUTO})
    assert export(thirds, compiled, torch.ones(8), torch.ones(3), torch.ones(6), dims=dims) == ""
    assert sizes == [[8, 3, 6], [12, 4, 9]]


def test_ids_and_offsets_stay_valid_at_the_second_size(export):
    def bags(table, ids, offsets):
        assert torch.compiler.is_exporting() or (offsets.diff() >= 0).all()
        return torch.nn.functional.embedding_bag(ids, table, offsets)

    args = (torch.randn(5, 2), torch.tensor([4, 0, 4, 1]), torch.tensor([0, 1, 4]))
    assert export(bags, bags, *args, dims=({0: Dim.DYNAMIC},) * 3) == ""


def test_inputs_that_eager_refuses_never_reach_the_package(export):
    def refuses(x):
        torch._assert_async(x.sum() == 4)
        return x + 1

    sizes = []
    warning = export(refuses, lambda x: sizes.append(len(x)) or x + 1, torch.ones(4))
    assert "only the example's size" in warning
    assert sizes == [4]


def test_a_random_model_is_exported_with_a_warning(export):
    x, state = torch.ones(4), torch.get_rng_state()
    assert "random numbers" in export(torch.rand_like, torch.rand_like, x)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_result_that_is_all_rounding_error_is_exported_with_a_warning(export):
    def nothing(x):
        return (x - x.mean(1, keepdim=True)).sum(1)

    assert "rounding" in export(nothing, lambda x: nothing(x.flip(1)), torch.randn(4, 100))


def test_a_tie_between_repeated_ids_is_exported_with_a_warning(export):
    best = torch.nn.Sequential(torch.nn.Embedding(5, 1), Function(lambda x: x.argmax(1)))
    ids = torch.ones(4, 3, dtype=torch.int64)
    assert "rounding" in export(best, lambda x: best(x) + 2, ids)


def test_a_package_that_cannot_run_here_is_exported_with_a_warning(export):
    def fails(x):
        raise RuntimeError("no such operator")

    assert "no such operator" in export(torch.neg, fails, torch.ones(4))
    configs = {"aot_inductor.package_constants_in_so": False}
    assert "weights" in export(torch.neg, fails, torch.ones(4), inductor_configs=configs)


def test_settings_whose_package_cannot_run_give_way_and_say_so(export, tmp_path):
    def fails_if_frozen(x):
        assert not export.settings[-1].get("freezing"), "too cold"
        return -x

    assert "fewer optimisations" in export(torch.neg, fails_if_frozen, torch.ones(4))
    assert "too cold" in stored_metadata(tmp_path)["gave_up"]
    assert stored_metadata(tmp_path)["optimisations"] == []


def test_no_count_of_threads_is_compiled_in(export):
    export(torch.neg, torch.neg, torch.ones(4))
    assert export.settings[0]["cpp.dynamic_threads"]
    assert "cpp.threads" not in export.settings[0]


def test_a_model_that_writes_to_itself_keeps_its_precision_and_state(tmp_path):
    model, x = Images(), torch.ones(2, 3, 4, 4)
    with pytest.raises(ValueError, match="writes to its own buffers"):
        aotiserve.export(model, tmp_path / "m.pt2", (x, {"b": [x]}), {"c": x}, precision="bfloat16")
    assert not model.calls.any()


def test_settings_that_give_a_wrong_model_give_way_to_plainer_ones(export):
    def wrong_if_frozen(x):
        return -x + export.settings[-1].get("freezing", 0)

    assert "fewer optimisations" in export(torch.neg, wrong_if_frozen, torch.ones(4))
    assert [each.get("freezing") for each in export.settings] == [True, True, None]


@pytest.mark.parametrize(
    "options", [{"optimize": False}, {"inductor_configs": {"freezing": False}}]
)
def test_optimisations_can_be_turned_off(export, options):
    export(torch.neg, torch.neg, torch.ones(4), **options)
    (settings,) = export.settings
    assert not settings.get("freezing")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": [{"rows": 1}]}, r"must fix some of the dims \['batch'\]"),
        ({"variants": [{"batch": 0}]}, "above 0"),
        ({"variants": [{"batch": 65}]}, "outside the sizes"),
        ({"variants": {"batch": 1}}, "must be a list of dicts"),
        ({"precision": "int4"}, "int4"),
        ({"cpu": "haswell"}, "x86-64-v3"),
        ({"precision": "int8"}, "needs `samples`"),
        ({"precision": "int8", "samples": [(torch.ones(2),)]}, "linear layers"),
        ({"precision": "bfloat16"}, "no linear layer"),
        ({"precision": "int8", "samples": [(torch.ones(65),)]}, r"a sample holds .* \[65\]"),
        ({"precision": "int8", "samples": [{"y": 1}]}, "a sample has the keywords"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_compile(export, options, message):
    with pytest.raises(ValueError, match=message):
        export(torch.neg, torch.neg, torch.ones(4), **options)
    assert not export.settings
