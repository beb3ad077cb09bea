"""`aotiserve tune`. Which settings win depends on the machine, so unit tests cover the search."""

import pytest
import yaml

from tests.e2e.harness import Server, entry, run, write_manifest
from tests.models.basic import Mlp
from tests.models.case import package
from tests.models.packaging import WithHelper


def tune(*arguments):
    return run("tune", *arguments, "--time=10ms")


def test_the_lines_that_it_prints_serve_the_model(tmp_path):
    done = tune(package(Mlp), "--p99=1m")
    assert done.returncode == 0, done.stderr
    table, lines = done.stdout.split("Set these in the manifest entry of")
    rows = [row.split() for row in table.strip().splitlines()[1:]]
    assert {row[2] for row in rows} == {"64", "32", "16", "8", "4", "2", "1"}
    assert done.stderr.count("requests/s") == len(rows)
    (best,) = (row for row in rows if row[-1] == "best")
    settings = yaml.safe_load(lines.partition("\n")[2])
    chosen = [settings["instances"], settings["threads"], settings["batching"]["max_batch_size"]]
    assert list(map(str, chosen)) == best[:3]
    with Server(write_manifest(tmp_path, entry(Mlp, **settings))) as server:
        server.assert_matches_eager(Mlp)


def test_a_limit_that_nothing_meets_is_an_error():
    done = tune(package(Mlp), "--p99=1us")
    assert done.returncode == 1
    assert "no setting keeps within --p99" in done.stderr
    assert "over the limit" in done.stdout
    assert "manifest entry" not in done.stdout


def test_a_model_in_a_worker_is_tuned_at_the_size_that_is_asked_for(tmp_path):
    manifest = write_manifest(tmp_path, entry(Mlp), entry(WithHelper, batching="off"))
    done = tune(manifest, "--model=WithHelper", "--dim=length=9", "--dim", "rows=2")
    assert done.returncode == 0, done.stderr
    assert 'input "ids" of shape [2, 9]' in done.stderr
    assert "batching:" not in done.stdout


def test_a_request_without_rows_is_refused(tmp_path):
    manifest = write_manifest(tmp_path, entry(WithHelper, dims={"rows": [0, 4]}))
    done = tune(manifest, "--dim=rows=0")
    assert done.returncode == 1
    assert "the request has no rows" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "there are 2 packages; add --model"),
        (["--model=Mpl"], 'there is no package "Mpl"'),
        (["--model=WithHelper", "--dim=lenght=9"], 'did you mean "length"'),
        (["--model=WithHelper", "--dim=length=51"], 'its dim "length" takes 2..50'),
    ],
)
def test_a_wrong_choice_is_named(tmp_path, flags, message):
    done = tune(write_manifest(tmp_path, entry(Mlp), entry(WithHelper)), *flags)
    assert done.returncode == 1
    assert message in done.stderr
