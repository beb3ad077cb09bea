"""A model proves itself on its GPU before it answers anyone."""

import pytest

from tests import stand_in
from tests.e2e.harness import entry, load_error
from tests.models import cuda

pytestmark = pytest.mark.gpu

GRAPHS = {"batch": [1, 4], "input_0.1": [16]}


def known(**settings):
    return entry(cuda.Known, "cuda", inputs={"input_0": {"pad": 0}}, **settings)


@pytest.mark.sanitized
def test_they_pass_on_every_path(serve, isolation):
    server = serve(known(isolation=isolation, cuda_graphs=GRAPHS))
    assert "with 2 CUDA graphs" in server.log
    assert "known answers: 2 of 2 pass (alone, padded, from a CUDA graph, merged)" in server.log


@stand_in.only
@pytest.mark.parametrize("graphs", [False, GRAPHS])
def test_a_gpu_that_is_always_wrong_serves_nothing(tmp_path, isolation, graphs):
    model = known(isolation=isolation, cuda_graphs=graphs)
    error = load_error(tmp_path, model, stand_in.environment(fault="products"))
    assert "a known answer is wrong on cuda:0, in instance 1" in error
    assert 'runs alone: for inputs of [1, 1, 2], output "output_0" differs from eager' in error


@stand_in.only
def test_each_stream_is_checked(tmp_path):
    env = stand_in.environment(fault="later_streams")
    assert "on cuda:0, in instance 2 of its worker" in load_error(
        tmp_path, known(isolation="process"), env
    )


@stand_in.only
@pytest.mark.sanitized
def test_graphs_that_alone_are_wrong_are_left_out(serve, record, isolation):
    server = serve(known(isolation=isolation, cuda_graphs=GRAPHS), fault="later_replays")
    assert "it runs without CUDA graphs, since a known answer is wrong on cuda:0" in server.log
    assert "known answers: 2 of 2 pass (alone, merged, padded)" in server.log
    ready = record.mark()
    server.assert_matches_eager(cuda.Known, rows=((1, 16), (4, 16), (3, 5)))
    assert record.calls("replay", since=ready) == []
    assert server.metric("filler_rows_total", cuda.Known) == 0
