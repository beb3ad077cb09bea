"""What the chart renders, and what it refuses."""

import json

import pytest
import yaml

from tests.deploy.tools import (
    ADAPTER_RULE,
    ALERTS,
    CHART,
    DASHBOARD,
    DEPLOY,
    EVERYTHING,
    MANIFEST,
    container,
    helm,
    one,
    output,
    pod,
    render,
    run,
)
from tests.models.case import ROOT

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_lint_passes(values):
    assert "0 chart(s) failed" in output(helm("lint", "--strict", CHART, values=values))


def test_the_plain_manifests_are_current():
    current = output(run(ROOT / "scripts/manifests.sh"))
    assert (DEPLOY / "kubernetes.yaml").read_text() == current, "run `make manifests`"


def test_every_value_is_in_the_schema_and_the_manual():
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(schema["properties"]) == {*DEFAULTS, "global"}
    manual = (ROOT / "docs/kubernetes.md").read_text()
    assert [key for key in DEFAULTS if f"`{key}" not in manual] == []


def test_every_file_names_the_same_image():
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    runtime = yaml.safe_load((DEPLOY / "kserve/runtime.yaml").read_text())
    assert DEFAULTS["image"] == runtime["spec"]["containers"][0]["image"] == f"aotiserve:{version}"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replica": 2}, "'replica' not allowed"),
        ({"tls": {"secret": "server"}}, "'secret' not allowed"),
        ({"gpus": -1}, "/gpus"),
        ({"shutdownDelaySeconds": "20s"}, "/shutdownDelaySeconds"),
        ({"modelVolume": {"claimName": "models"}}, "/modelVolume"),
        ({"podLabels": {"canary": True}}, "/podLabels"),
        ({"tls": {"clientCASecretName": "clients"}}, "needs tls.secretName"),
        ({"manifest": {"models": []}}, "/manifest"),
        ({"manifest": "manifest.yaml"}, "not a YAML mapping"),
        ({"manifest": "models: [{name: mlp, path: mlp.pt2}]"}, "model mlp must be absolute"),
    ],
)
def test_a_wrong_value_is_an_error(values, complaint):
    done = helm("template", CHART, values=values)
    assert done.returncode != 0
    assert complaint in done.stderr


def test_text_stays_text():
    text = '  a: "b" # {{ .Release.Name }} \\n <é>\n---\nkind: Secret\n\n'
    manifest = (
        "\n  # {{ fail }} é\n  x-base: &base {path: /models/y.pt2, batching: off}\n"
        "  models: [{<<: *base, name: 'no', inputs: {y: {range: [0, 9007199254740993]}}}]\n\n"
    )
    objects = render(
        {
            "manifest": manifest,
            "extraArgs": [text, "1"],
            "podAnnotations": {"note": text},
            "podLabels": {"canary": "true"},
            "tls": {"secretName": "123"},
        }
    )
    assert one(objects, "ConfigMap")["data"] == {"manifest.yaml": manifest}
    assert container(objects)["args"][-2:] == [text, "1"]
    assert pod(objects)["metadata"]["annotations"]["note"] == text
    assert pod(objects)["metadata"]["labels"]["canary"] == "true"
    assert {"name": "tls", "secret": {"secretName": "123"}} in pod(objects)["spec"]["volumes"]


def test_pods_are_replaced_only_for_what_they_would_not_reload():
    renamed, limited = MANIFEST.replace("mlp,", "other,"), MANIFEST + "server: {max_rank: 8}"
    first = pod(render({"manifest": MANIFEST}))
    assert pod(render({"manifest": renamed})) == first
    assert pod(render({"manifest": limited})) != first
    unwatched = [pod(render({"manifest": text, "watch": False})) for text in (MANIFEST, renamed)]
    assert unwatched[0] != unwatched[1]


def test_a_model_volume_replaces_the_claim():
    volumes = pod(render(EVERYTHING))["spec"]["volumes"]
    assert volumes[0] == {"name": "models", **EVERYTHING["modelVolume"]}


def test_gpus_join_the_other_limits():
    assert "limits" not in container(render({"gpus": 0}))["resources"]
    limits = container(render(EVERYTHING))["resources"]["limits"]
    assert limits == {"memory": "8Gi", "nvidia.com/gpu": 2}


def test_the_grace_period_outlasts_the_shutdown():
    objects = render({"shutdownDelaySeconds": 100, "drainTimeoutSeconds": 2_000_000})
    assert {"--shutdown-delay=100s", "--drain-timeout=2000000s"} <= set(container(objects)["args"])
    assert pod(objects)["spec"]["terminationGracePeriodSeconds"] > 2_000_100


def test_the_autoscaler_owns_the_count_and_asks_for_the_adapters_metric():
    objects = render(EVERYTHING)
    assert "replicas" not in one(objects, "Deployment")["spec"]
    (metric,) = one(objects, "HorizontalPodAutoscaler")["spec"]["metrics"]
    assert metric["pods"]["metric"]["name"] == ADAPTER_RULE["name"]["as"]


def test_monitoring_objects_hold_the_files_and_scrape_each_pod_once():
    objects = render(EVERYTHING | {"manifest": ""})
    assert one(objects, "PrometheusRule")["spec"] == yaml.safe_load(ALERTS.read_text())
    assert one(objects, "ConfigMap")["data"] == {"aotiserve.json": DASHBOARD.read_text()}

    monitor, service = one(objects, "ServiceMonitor")["spec"], one(objects, "Service")
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    assert "prometheus.io/scrape" not in pod(objects)["metadata"]["annotations"]
