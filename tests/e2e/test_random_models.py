"""Whatever the probes allow gives eager's answer, on inputs that they never tried.

`make test-random` tries 300 models.
"""

import os
import random

import pytest

from tests.e2e.harness import entry, run, write_manifest
from tests.models.case import eager
from tests.models.random_models import IDS, random_model

SEEDS = range(int(os.environ["RANDOM_MODELS"])) if "RANDOM_MODELS" in os.environ else (0, 1, 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_replies_equal_eager_and_harmless_models_batch(serve, tmp_path, seed):
    case, chance = random_model(seed), random.Random(seed)
    model = eager(case)
    print(model)
    declared = {"range": [0, IDS - 1]} if model.takes_ids and model.declares_range else {}
    served = entry(case, batching={"max_delay": "20ms", "max_batch_size": 16})
    padded = served | {"inputs": {"x": {"pad": 0, **declared}, "mask": {"pad": 0}}}
    checked = run("check", write_manifest(tmp_path, padded))
    assert checked.returncode == 0 or "padding" in checked.stderr, checked.stderr
    server = serve(served if checked.returncode else padded)

    if model.rows_are_independent:
        assert "requests are merged" in server.log
        assert " is padded: " in server.log or not model.ignores_padding
    if model.across.startswith("rare") and not model.rows_are_independent:
        assert "requests are merged" not in server.log
    # Where a sum cancels, all that is left to scale by 1000 is its rounding.
    tolerance = 5e-2 if model.across == "scaled" else 1e-3
    for scale in (0.1, 1, 1, 1, 4):
        lengths = [chance.choice([2, 2, 3, 3, 4, 5, 6, 20, 27]) for _ in range(48)]
        sizes = [(chance.randint(1, 4), length, scale) for length in lengths]
        server.assert_matches_eager(case, sizes, tolerance)
