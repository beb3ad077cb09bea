"""Real models for CUDA. The stand-in skips their kernels, so there only shapes can be checked."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils import _pytree as pytree

from tests import stand_in
from tests.e2e.harness import entry
from tests.models.case import eager, expected

pytestmark = [pytest.mark.gpu, pytest.mark.pretrained, pytest.mark.slow]
PADS = {"input_ids": {"pad": 0}, "attention_mask": {"pad": 0}}


def shapes_of(result):
    return [tensor.shape for tensor in pytree.tree_leaves(result)]


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize(("name", "inputs"), [("MiniLM", PADS), ("ResNet18", {})])
def test_it_loads_batches_and_replies(serve, record, name, inputs, graphs):
    from tests.models import pretrained  # The kit's machine lacks what that imports.

    case, batching = getattr(pretrained, name), {"max_batch_size": 16, "max_delay": "50ms"}
    server = serve(entry(case, "cuda", inputs=inputs, batching=batching, cuda_graphs=graphs))
    assert "requests are merged" in server.log
    assert ("CUDA graphs" in server.log) == graphs
    assert "without CUDA graphs" not in server.log
    ready, model, rows = record.mark(), server.model(case), (1, 1, 1, 2, 3, 5) * 4
    if stand_in.NEEDED:
        calls = [eager(case).call(count) for count in rows]
        with ThreadPoolExecutor(16) as pool:
            results = list(pool.map(lambda call: model(*call.args, **call.kwargs), calls))
        assert list(map(shapes_of, results)) == [shapes_of(expected(case, call)) for call in calls]
    else:
        server.assert_matches_eager(case, rows, tolerance=2e-2)
    assert server.metric("batch_size_count", case) < len(rows)

    choose = random.Random(0).randint
    for _ in range(200 if inputs else 0):
        model(**dict.fromkeys(inputs, torch.ones(choose(1, 16), choose(2, 512), dtype=torch.int64)))
    assert record.calls(*stand_in.SLOW_CALLS, since=ready) == []
