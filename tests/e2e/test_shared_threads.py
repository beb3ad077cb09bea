"""Models take turns on threads that they share."""

import re
from pathlib import Path

from tests.e2e.harness import Server, entry, write_manifest
from tests.models.basic import Mlp
from tests.models.optimised import Quick


def threads_with(models, folder):
    entries = [entry(Mlp, name=f"m{i}", threads=1, instances=2) for i in range(models)]
    with Server(write_manifest(folder, *entries), env={"AOTISERVE_CACHE": str(folder)}) as server:
        for i in range(models):
            server.assert_matches_eager(Mlp, rows=[1], served_as=f"m{i}")
        return server.usage("Threads")


def test_idle_models_have_no_threads(tmp_path):
    assert threads_with(40, tmp_path) < threads_with(1, tmp_path) + 10


def test_a_quick_model_is_right_on_the_network_threads(tmp_path):
    with Server(write_manifest(tmp_path, entry(Mlp, threads=1))) as server:
        for _ in range(10):
            server.assert_matches_eager(Mlp, rows=[1] * 30 + [64, 200])


def test_the_network_threads_do_not_keep_every_library_that_they_ran(tmp_path):
    with Server(write_manifest(tmp_path, entry(Quick, threads=1))) as server:
        for turn in range(25):
            for _ in range(20):
                server.assert_matches_eager(Quick, rows=[1])
            write_manifest(tmp_path, entry(Quick, threads=1, batching={"max_queue": 100 + turn}))
            assert server.reload()
        maps = Path(f"/proc/{server.process.pid}/maps").read_text()
        assert len(set(re.findall(r"\S+\.wrapper\.so", maps))) < 20
