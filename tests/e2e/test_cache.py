"""The probes' results are kept for the next start, and used only where they still hold."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.e2e.harness import entry, run, write_manifest
from tests.models.basic import Mlp, Retrained
from tests.models.case import eager, package
from tests.models.faults import Lookup
from tests.models.released import FormatOne

PADS = {"ids": {"pad": 0}, "mask": {"pad": 0}}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def entries(cache):
    """Storing a value gives its file a new inode, and finding one does not."""
    return {file.name: file.stat().st_ino for file in cache.iterdir()}


def check(cache, *models):
    done = run("check", write_manifest(cache.parent, *models, server={"cache": str(cache)}))
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.sanitized
def test_check_fills_the_cache_and_the_server_answers_the_same_from_it(serve, cache):
    models = [entry(Mlp), entry(Lookup), entry(FormatOne, inputs=PADS)]
    cold, filled = check(cache, *models), entries(cache)
    assert len(filled) == 3
    assert check(cache, *models) == cold
    server = serve(*models, env={"AOTISERVE_CACHE": str(cache)})
    assert entries(cache) == filled
    shutil.rmtree(cache)
    server.kill_workers()
    server.assert_matches_eager(Mlp, rows=(1, 100))
    server.assert_matches_eager(Lookup)
    server.assert_matches_eager(FormatOne, rows=[(2, length) for length in range(8, 16)])
    assert server.model(FormatOne).signature() == serve(*models).model(FormatOne).signature()


def test_a_new_name_keeps_an_entry_and_new_bytes_or_settings_do_not(cache, tmp_path):
    check(cache, entry(Mlp))
    first, copy = entries(cache), shutil.copy(package(Mlp), tmp_path / "copy.pt2")
    check(cache, {"name": "other", "path": str(copy), "version": 2})
    assert entries(cache) == first
    shutil.copy(package(Retrained), copy)
    assert "up to 5 rows" in check(
        cache, {"name": "other", "path": str(copy)}, entry(Mlp, batching={"max_batch_size": 5})
    )
    assert len(entries(cache)) == 3


def test_a_new_sample_is_probed_again(cache, tmp_path):
    for count in (1, 2):
        np.savez(tmp_path / "sample.npz", eager(Mlp).call(3).args[0].numpy())
        check(cache, entry(Mlp, sample="sample.npz"))
        assert len(entries(cache)) == count


def test_servers_share_a_damaged_cache_and_mend_it(cache):
    cold = check(cache, entry(Mlp))
    (file,) = cache.iterdir()
    file.write_bytes(file.read_bytes()[:-20] + bytes(20 * [7]))
    manifest = cache.with_name("manifest.yaml")
    with ThreadPoolExecutor() as pool:
        assert [d.stdout for d in pool.map(run, ["check"] * 3, [manifest] * 3)] == [cold] * 3
    mended = entries(cache)
    assert check(cache, entry(Mlp)) == cold
    assert entries(cache) == mended
    assert len(mended) == 1


def test_a_cache_that_cannot_be_written_only_costs_a_line_in_the_log(serve, cache):
    cache.write_text("in the way")
    server = serve(entry(Mlp), entry(Lookup), server={"cache": str(cache / "below")})
    server.assert_matches_eager(Mlp)
    assert server.log.count("the probes' results are not cached") == 1


def test_the_cache_is_in_the_user_s_own_folder_unless_it_is_off(serve, tmp_path):
    env = {"AOTISERVE_CACHE": "", "XDG_CACHE_HOME": str(tmp_path / "own")}
    serve(entry(Mlp), server={"cache": "off"}, env=env)
    assert not (tmp_path / "own").exists()
    serve(entry(Mlp), env=env)
    assert len(entries(tmp_path / "own/aotiserve/probes")) == 1
