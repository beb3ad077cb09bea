"""The threads and libraries that a model takes."""

import re
from pathlib import Path

from tests.e2e.harness import entry, load_error, write_manifest
from tests.models.basic import Mlp
from tests.models.faults import Lookup


def test_the_server_holds_torch_only_once_a_model_runs_in_it(serve, tmp_path):
    server = serve(entry(Lookup))
    maps = Path(f"/proc/{server.process.pid}/maps")
    server.assert_matches_eager(Lookup)
    assert "libtorch" not in maps.read_text()

    write_manifest(tmp_path, entry(Lookup), entry(Mlp))
    assert server.reload()
    server.assert_matches_eager(Mlp)
    assert "libtorch" in maps.read_text()


def test_a_worker_on_the_cpu_holds_neither_cuda_nor_its_weights_twice(serve):
    server = serve(entry(Mlp, isolation="process"))
    server.assert_matches_eager(Mlp)
    (worker,) = server.workers()
    maps = Path(f"/proc/{worker}/smaps").read_text()
    assert "libtorch_cuda" not in maps
    read_only = re.findall(r" r--p .*wrapper\.so\nSize: +(\d+).*\n(?:.*\n){2}Rss: +(\d+)", maps)
    size, resident = max((int(size), int(resident)) for size, resident in read_only)
    assert resident < size / 2


def test_a_package_gets_no_executable_stack_which_a_new_glibc_would_refuse(serve):
    (worker,) = serve(entry(Lookup)).workers()
    assert re.search(r" rw-p .*\[stack\]", Path(f"/proc/{worker}/maps").read_text())


def test_threads_sets_the_size_of_an_instance_s_team(serve):
    def worker_threads(threads):
        server = serve(entry(Mlp, isolation="process", threads=threads))
        server.assert_matches_eager(Mlp, rows=(64,))
        (worker,) = server.workers()
        return len(list(Path(f"/proc/{worker}/task").iterdir()))

    assert worker_threads(5) >= worker_threads(1) + 4


def test_tf32_needs_a_worker(serve, tmp_path):
    assert len(serve(entry(Mlp, tf32=False)).workers()) == 1
    assert "remove `isolation: none`" in load_error(
        tmp_path, entry(Mlp, tf32=True, isolation="none")
    )
