"""Real models serve from a name and a path. `make test` runs the first."""

import os
import subprocess
import sys

import pytest

from tests.e2e.harness import Server, entry, inspect, shapes
from tests.models import pretrained
from tests.models.case import ROOT, has_bfloat16, package

pytestmark = pytest.mark.pretrained


@pytest.mark.parametrize(
    "case",
    [pretrained.MiniLM, *(pytest.param(c, marks=pytest.mark.slow) for c in pretrained.ALL[1:])],
)
def test_merges_concurrent_requests_and_equals_eager(serve, case):
    server = serve(entry(case, batching={"max_delay": "50ms"}))
    assert "requests are merged" in server.log
    server.assert_matches_eager(case, rows=(1, 1, 1, 2, 3, 5) * 4, tolerance=1e-3)
    assert server.metric("batch_size_count", case) < 24


def test_sentences_of_different_lengths_share_a_padded_batch(serve):
    inputs = {"input_ids": {"pad": 0}, "attention_mask": {"pad": 0}}
    server = serve(entry(pretrained.MiniLM, inputs=inputs, batching={"max_delay": "50ms"}))
    server.assert_matches_eager(pretrained.MiniLM, rows=(1,) * 32)
    assert server.metric("padding_bytes_total", pretrained.MiniLM) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "tolerance"),
    [(pretrained.E5, 1e-3), (pretrained.CrossEncoder, 1e-3), (pretrained.BFloat16Encoder, 0.4)],
)
def test_an_encoder_merges_and_pads_under_mixed_load_and_passes_the_audit(serve, case, tolerance):
    """Even alone, compiled bfloat16 is up to 0.3 from eager's. The audit is the closer check."""
    if case is pretrained.BFloat16Encoder and not has_bfloat16():
        pytest.skip("this CPU has no instructions for bfloat16")
    inputs = {name: {"pad": 0} for name in case.dynamic_shapes}
    server = serve(entry(case, inputs=inputs, audit=0.5, batching={"max_delay": "50ms"}))
    server.assert_matches_eager(case, rows=(1, 1, 1, 2, 3, 5) * 8 + (70,), tolerance=tolerance)
    assert server.metric("batch_size_count", case) < 48
    assert server.metric("padding_bytes_total", case) > 0
    assert server.metric("audits_total", case, result="same") > 0
    assert server.metric("audits_total", case, result="different") == 0


@pytest.mark.slow
def test_a_speech_encoder_merges(serve):
    server = serve(entry(pretrained.WhisperEncoder, batching={"max_delay": "200ms"}))
    server.assert_matches_eager(pretrained.WhisperEncoder, rows=(1, 2, 1, 3, 1), tolerance=1e-2)
    assert server.metric("batch_size_count", pretrained.WhisperEncoder) < 5


@pytest.mark.slow
def test_a_hugging_face_output_keeps_its_keys():
    report = inspect(package(pretrained.DistilBert))
    assert [name for name, _ in shapes(report["inputs"])] == ["input_ids", "attention_mask"]
    assert shapes(report["outputs"]) == [("logits", "batch, 2")]


@pytest.mark.slow
def test_the_worked_example(tmp_path):
    def example(script, *arguments):
        command = [sys.executable, ROOT / "examples/minilm" / script, *arguments]
        env = os.environ | {"PYTHONPATH": str(ROOT / "build/python")}
        return subprocess.check_output(command, env=env, text=True)

    example("export.py", tmp_path / "minilm.pt2")
    ferry, boat, eggs = pretrained.SENTENCES[:3]
    with Server(tmp_path / "minilm.pt2") as server:
        ranking = example("query.py", "--address", server.address, ferry, eggs, boat)
    assert [line[7:] for line in ranking.splitlines()] == [ferry, boat, eggs]
