"""`cuda_graphs`: capture, replay, and the models that must do without."""

import pytest

from tests import stand_in
from tests.e2e.harness import entry, load_error
from tests.models import basic, cuda
from tests.models.case import operator_library

pytestmark = pytest.mark.gpu

OWN_GRAPHS = pytest.param(
    cuda.OwnGraphs, marks=pytest.mark.skipif(not cuda.NEW_TORCH, reason="torch is too old")
)


def assert_replays(record, since, runs):
    """A real GPU keeps no record."""
    if stand_in.NEEDED:
        assert len(record.calls("replay", since=since)) == runs
        assert record.calls(*stand_in.SLOW_CALLS, since=since) == []


@pytest.mark.parametrize("case", [cuda.Dense, cuda.Table, cuda.Layouts, OWN_GRAPHS])
def test_every_batch_replays_the_graph_of_its_bucket(serve, record, case, isolation):
    server = serve(entry(case, "cuda", isolation=isolation, cuda_graphs=True))
    assert "with 12 CUDA graphs" in server.log
    ready = record.mark()
    server.assert_matches_eager(case, rows=(5,))
    assert server.metric("filler_rows_total", case) == 1
    server.assert_matches_eager(case, rows=range(1, 65))
    assert_replays(record, ready, runs=server.metric("batch_size_count", case))


@pytest.mark.parametrize("case", [cuda.Dense, OWN_GRAPHS])
def test_they_are_off_unless_asked_for(serve, record, case):
    server = serve(entry(case, "cuda"))
    server.assert_matches_eager(case, rows=(5, 5, 5))
    assert "CUDA graph" not in server.log
    assert record.calls("capture", "replay") == []


@pytest.mark.sanitized
def test_a_padded_length_is_rounded_up_to_a_bucket(serve, record):
    sizes = {"batch": [1, 4], "input_0.1": [16, 64]}
    server = serve(entry(cuda.Lengths, "cuda", inputs={"input_0": {"pad": 0}}, cuda_graphs=sizes))
    assert "with 4 CUDA graphs" in server.log
    ready = record.mark()
    for shape in [(1, 3), (3, 16), (2, 17), (4, 64), (5, 10), (1, 65)]:
        server.assert_matches_eager(cuda.Lengths, rows=(shape,))
    assert_replays(record, ready, runs=4)


def test_a_size_that_gets_no_graph_is_not_rounded_up(serve):
    model = entry(cuda.Hungry, "cuda", cuda_graphs={"batch": [2, 64]})
    server = serve(model, env=stand_in.memory_limit(mib=512 if stand_in.NEEDED else 256))
    assert "with 1 CUDA graph" in server.log
    server.assert_matches_eager(cuda.Hungry, rows=(3,), tolerance=1e-2)
    assert server.metric("filler_rows_total", cuda.Hungry) == 0


def test_a_size_over_max_batch_tokens_gets_no_graph(serve):
    model = entry(cuda.Lengths, "cuda", inputs={"input_0": {"pad": 0}})
    sizes = {"batch": [1, 4], "input_0.1": [16, 64]}
    server = serve(model | {"cuda_graphs": sizes, "batching": {"max_batch_tokens": 100}})
    assert "with 3 CUDA graphs" in server.log


def test_a_length_that_is_not_padded_has_graphs_where_it_is_listed(serve, record):
    server = serve(entry(cuda.Lengths, "cuda", cuda_graphs={"input_0.1": [32]}))
    ready = record.mark()
    for shape in [(3, 32), (5, 31), (7, 32)]:
        server.assert_matches_eager(cuda.Lengths, rows=(shape,))
    assert_replays(record, ready, runs=2)
    assert server.metric("filler_rows_total", cuda.Lengths) == 1


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (cuda.Uncapturable, "it cannot be captured"),
        (cuda.Unreplayable, "a replay gave other results than a plain run"),
        (cuda.ToCpu, "part of it runs on the CPU"),
        (cuda.Spread, "a size or a branch in it depends on the data"),
        (cuda.Lengths, 'requests are not padded along "input_0.1"'),
    ],
)
def test_a_model_that_cannot_have_them_runs_plainly(serve, record, case, reason):
    operators = [operator_library("copies.cc")]
    server = serve(entry(case, "cuda", cuda_graphs=True, op_libraries=operators))
    assert f"it runs without CUDA graphs, since {reason}" in server.log
    ready = record.mark()
    server.assert_matches_eager(case, rows=(5,))
    assert server.metric("filler_rows_total", case) == 0
    assert record.calls("replay", since=ready) == []


def test_a_model_with_state_or_on_the_cpu_has_none(serve):
    log = serve(entry(cuda.Tally, "cuda", cuda_graphs=True), entry(basic.Mlp, cuda_graphs=True)).log
    assert "Tally: it runs without CUDA graphs, since it keeps state" in log
    assert "Mlp: it runs without CUDA graphs, since it was compiled for the CPU" in log


@pytest.mark.parametrize(
    ("sizes", "error"),
    [({"bach": [1]}, 'did you mean "batch"?'), ({"batch": [65]}, "which runs at 1..64")],
)
def test_a_wrong_list_of_sizes_is_explained(tmp_path, sizes, error):
    model = entry(cuda.Dense, "cuda", cuda_graphs=sizes)
    assert error in load_error(tmp_path, model, env=stand_in.environment())
