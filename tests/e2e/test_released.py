"""Programs that were written for a release keep working, and so do files that were stored."""

import shutil
import subprocess

import grpc
import numpy as np
import pytest
import torch

import aotiserve
from tests.e2e.harness import PATIENCE, Server, assert_same, inspect, refusal, shapes
from tests.models.case import ROOT, eager, expected, operator_library, package
from tests.models.released import Exported, FormatOne
from tests.released.offered import offered

RELEASED = ROOT / "tests/released"


@pytest.mark.parametrize(
    "file", sorted(RELEASED.glob("*/offered.txt")), ids=lambda f: f.parent.name
)
def test_all_that_was_offered_still_is(file):
    assert set(file.read_text().splitlines()) - offered() == set()


def test_metadata_of_format_1_is_read_whole():
    described = inspect(package(FormatOne))
    assert shapes(described["inputs"]) == [("ids", "batch, length"), ("mask", "batch, length")]
    assert described["inputs"][0]["range"] == [0, 99]
    assert [dim["bounds"] for dim in described["dims"]] == [[1, 64], [1, 128]]


def test_a_manifest_with_every_key_of_0_2_0_is_followed(tmp_path):
    call = eager(FormatOne).call(3)
    ids, mask = call.args
    shutil.copy(package(FormatOne), tmp_path / "model.pt2")
    shutil.copy(operator_library("add_one.cc"), tmp_path / "operators.so")
    np.savez(tmp_path / "sample.npz", ids.numpy(), mask.numpy())
    openssl = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        " -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.pem"
    )
    subprocess.run(openssl.split(), cwd=tmp_path, check=True, capture_output=True)
    pem, key = ((tmp_path / name).read_bytes() for name in ("tls.pem", "tls.key"))
    credentials = grpc.ssl_channel_credentials(pem, key, pem)

    with (
        Server(shutil.copy(RELEASED / "0.2.0/manifest.yaml", tmp_path)) as server,
        aotiserve.Client(server.address, credentials=credentials) as client,
    ):
        tuned, plain = (client.model(name, timeout=PATIENCE) for name in ("tuned", "plain"))
        for model in (tuned, plain):
            assert_same(model(ids, mask), expected(FormatOne, call))
        assert '"tokens"' in refusal(tuned, torch.full_like(ids, 50), mask)
        assert "64" in refusal(tuned, *eager(FormatOne).call(1, length=65).args)
        assert server.metric("instances", "tuned", version=3) == 2


def test_a_folder_that_export_wrote_is_served(tmp_path):
    folder = shutil.copytree(RELEASED / "0.2.0/exported", tmp_path / "tiny")
    shutil.copy(package(Exported), folder / "model.pt2")
    ids = torch.tensor([[2, 5, 6, 3]])
    wanted = eager(Exported)(ids, torch.ones_like(ids))["embedding"].detach()
    with Server(folder) as server:
        status, reply = server.fetch("/v1/embeddings", {"model": "tiny", "input": ["the ferry"]})
    assert status == 200, reply
    assert_same(torch.tensor([reply["data"][0]["embedding"]]), wanted)
