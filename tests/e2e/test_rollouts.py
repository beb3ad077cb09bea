"""Versions that take a share of the traffic, and shadows that get copies of it."""

import hashlib
import json
import os
from collections import Counter

import numpy as np
import pytest
import torch

from tests.e2e.harness import entry, run, wait_until, write_manifest
from tests.e2e.steps import scale
from tests.models.basic import Mlp, Retrained
from tests.models.case import package
from tests.models.sequences import Listener

pytestmark = pytest.mark.sanitized

BASE = scale("once", version=1)
ONE = np.float32([1])
USERS = [f"user {n}" for n in range(60)]


def answer(server, path="/v2/models/scale/call", key=None):
    """The version that the reply names. Version 1 is the only one that gives x back."""
    status, headers, body = server.exchange(path, {"x": [1]}, {"X-Routing-Key": key} if key else {})
    assert status == 200, body
    version = int(headers["X-Model-Version"])
    assert (json.loads(body)["y"] == [1]) == (version == 1)
    return version


def copies(server, version, result, name="scale"):
    if (
        f'shadow_requests_total{{model="{name}",result="{result}",version="{version}"'
        not in server.metrics()
    ):
        return 0
    return server.metric("shadow_requests_total", name, version=version, result=result)


def test_a_canary_gets_its_share_and_a_staged_version_only_what_names_it(serve):
    server = serve(
        BASE, scale("twice", version=2, traffic=0.25), scale("twice", version=3, traffic=0)
    )
    for path in ("/v2/models/scale/call", "/models/scale", "/invocations"):
        counts = Counter(answer(server, path) for _ in range(300))
        assert set(counts) == {1, 2}
        assert 30 < counts[2] < 120  # Six standard deviations.
    assert answer(server, "/models/scale/versions/3") == 3
    assert server.model("scale").signature().version == 1
    shares = {
        role: server.metric("rollout_share", role=role, version=version)
        for role, version in [("base", 1), ("canary", 2)]
    }
    assert shares == {"base": 0.75, "canary": 0.25}


def test_a_key_has_one_version_by_every_transport_and_keeps_it_as_the_share_grows(serve, tmp_path):
    def point(key):
        """Replicas of different releases must agree on this."""
        return int(hashlib.sha256(f"scale\n{key}".encode()).hexdigest()[:12], 16) / 2**48

    server = serve(BASE, scale("twice", version=2, traffic=0.1))
    for share in (0.1, 0.6, 1, 0):
        write_manifest(tmp_path, BASE, scale("twice", version=2, traffic=share))
        assert server.reload()
        for user in USERS:
            version = 2 if point(user) < share else 1
            assert answer(server, key=user) == version
            assert server.model("scale", routing_key=user)(x=ONE)["y"] == [version]
    assert server.metric("model_loads_total", version=2, result="ok") == 1


def test_a_rollout_from_shadow_to_all_loads_each_version_once(serve, tmp_path):
    def folder(function):
        (path := tmp_path / function).mkdir()
        return {"name": "scale", "path": str(write_manifest(path, scale(function)).parent)}

    old, new = folder("once"), folder("twice") | {"version": 2, "batching": {"max_queue": 9}}
    server = serve(old)
    stages = [
        ([old, new | {"shadow": 1}], {1}),
        ([old, new | {"traffic": 0.5}], {1, 2}),
        ([new], {2}),
    ]
    for models, versions in stages:
        write_manifest(tmp_path, *models)
        assert server.reload()
        assert {answer(server, key=user) for user in USERS} == versions
    assert server.metric("model_loads_total", version=2, result="ok") == 1
    assert "rollout_share" not in server.metrics()


def test_the_base_answers_for_a_canary_that_failed_but_a_shadow_never_does(serve, tmp_path):
    server = serve(BASE, scale("Unstartable", version=2, traffic=1), flags=["--skip-failed"])
    assert {answer(server) for _ in range(10)} == {1}
    server = serve(
        scale("Unstartable"),
        scale("twice", version=2, shadow=1),
        scale("twice", version=3, traffic=0),
        flags=["--skip-failed"],
    )
    assert server.fetch("/v2/models/scale/call", {"x": [1]})[0] == 503


def test_the_old_base_steps_down_only_for_one_that_serves(serve, tmp_path):
    server = serve(BASE)
    write_manifest(tmp_path, BASE | {"traffic": 0}, scale("Unstartable", version=2))
    assert not server.reload()
    assert answer(server) == 1


def test_a_sequence_stays_on_the_version_that_started_it(serve):
    base = entry(Listener, state={"state.0": "h", "state.1": "c"})
    server = serve(base, base | {"version": 2, "traffic": 0.5})
    body = server.exchange("/v2/models/Listener/example")[2]
    versions = set()
    for sequence in range(1, 21):
        path = f"/v2/models/Listener/call?sequence_id={sequence}"
        replies = [
            server.exchange(path + more, body)
            for more in ("&sequence_start", "", "", "&sequence_end")
        ]
        assert [status for status, _, _ in replies] == [200] * 4
        versions |= {headers["X-Model-Version"] for _, headers, _ in replies}
    assert versions == {"1", "2"}


def test_a_shadow_is_compared_and_its_difference_measured(serve):
    server = serve(
        BASE,
        scale("once", version=2, shadow=1),
        scale("nearly_once", version=3, shadow=1),
        scale("fail", version=4, shadow=1),
        scale("twice", version=5, shadow=0),
    )
    assert answer(server) == 1
    for version, result in [(2, "same"), (3, "different"), (4, "failed")]:
        wait_until(lambda: copies(server, version, result) == 1)  # noqa: B023
    assert server.metric("shadow_difference_sum", version=3) == pytest.approx(0.01, rel=1e-3)
    server.wait_for_log('shadow version 3 differs in the output "y", by 0.01 of its size')
    assert (
        answer(server, "/models/scale/versions/1") == 1
    )  # It names a version, so it is not copied.
    assert sum(copies(server, v, r) for v in (2, 5) for r in ("same", "skipped", "different")) == 1
    assert server.metric("requests_total", version=4, code="INTERNAL") == 0


def test_a_package_is_told_from_a_retrained_one(serve):
    retrained = entry(Mlp, version=3, shadow=1, path=str(package(Retrained)))
    server = serve(entry(Mlp), entry(Mlp, version=2, shadow=1), retrained)
    server.model(Mlp)(torch.randn(3, 500))
    wait_until(
        lambda: copies(server, 2, "same", "Mlp") == copies(server, 3, "different", "Mlp") == 1
    )


def test_no_caller_waits_for_a_shadow_that_is_stuck(serve, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    server = serve(BASE, scale("wait_at_own_gate", version=2, shadow=1), env={"GATE": str(gate)})
    assert {answer(server) for _ in range(20)} == {1}
    assert (copies(server, 2, "skipped"), copies(server, 2, "same")) == (19, 0)
    gate.write_text("")
    wait_until(lambda: copies(server, 2, "same") == 1)


@pytest.mark.parametrize(
    ("models", "problem"),
    [
        ([BASE, scale("once", version=2, traffic=10)], "a fraction from 0 to 1"),
        ([BASE, *(scale("once", version=v, traffic=0.6) for v in (2, 3))], "adds up to 1.2"),
        ([scale("once", traffic=0.5)], "add a version with neither"),
        ([scale("once", shadow=1)], "add a version with neither"),
        ([BASE, scale("once", version=2, traffic=0.1, shadow=1)], "keep one of"),
        ([BASE, scale("once", version=2, shadow=1, load="on_demand")], "remove `load`"),
    ],
)
def test_shares_that_make_no_sense_are_refused(tmp_path, models, problem):
    done = run("check", write_manifest(tmp_path, *models))
    assert done.returncode == 1
    assert problem in done.stderr
