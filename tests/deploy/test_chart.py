"""What the chart renders, and what it refuses."""

import json
import re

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
    chart_with_released_defaults,
    container,
    helm,
    kserve,
    one,
    output,
    pod,
    render,
    run,
)
from tests.models.case import ROOT

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
HTTP = {"http": {"enabled": True}}


def ports(objects):
    """The ports that the server opens, that its container declares, and that the Service has."""
    flags = (re.fullmatch(r"--(\w+)-port=(\d+)", flag) for flag in container(objects)["args"])
    return (
        {flag[1]: int(flag[2]) for flag in flags if flag},
        {port["name"]: port["containerPort"] for port in container(objects)["ports"]},
        {port["targetPort"]: port["port"] for port in one(objects, "Service")["spec"]["ports"]},
    )


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_lint_passes(values):
    assert "0 chart(s) failed" in output(helm("lint", "--strict", CHART, values=values))


def test_the_plain_manifests_are_current():
    current = output(run(ROOT / "scripts/manifests.sh"))
    assert (DEPLOY / "kubernetes.yaml").read_text() == current, "run `make manifests`"


def test_every_value_is_in_the_schema_and_the_manual():
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(schema["properties"]) == {*DEFAULTS, "global"}
    manual = (ROOT / "docs/deploying.md").read_text()
    assert [key for key in DEFAULTS if f"`{key}" not in manual] == []


def test_every_file_names_the_same_image():
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    images = {kserve(n)["spec"]["containers"][0]["image"] for n in ("runtime", "runtime-rest")}
    assert {DEFAULTS["image"], *images} == {f"aotiserve:{version}"}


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
        ({"models": ["bert.pt2"]}, "/models"),
        ({"stepFiles": {"steps.py": ""}}, "needs a manifest"),
        ({"manifest": MANIFEST, "stepFiles": {"manifest.yaml": ""}}, "manifest.yaml"),
        ({"http": True}, "/http"),
        ({"http": {"port": 8080}}, "'port' not allowed"),
        ({"manifest": MANIFEST + "server: {http_port: 8000}"}, "set http.enabled"),
        ({"manifest": MANIFEST + "server: {http_port: 0}"}, "set http.enabled"),
        ({"service": {"sessionAffinity": "clientIP"}}, "/service/sessionAffinity"),
        ({"service": {"sessionAffinity": "ClientIP", "headless": True}}, "no effect on a headless"),
    ],
)
def test_a_wrong_value_is_an_error(values, complaint):
    done = helm("template", CHART, values=values)
    assert done.returncode != 0
    assert complaint in done.stderr


def test_the_defaults_open_only_the_released_ports():
    served = {"grpc": 8001, "metrics": 8002}
    assert ports(render()) == (served | {"health": 8003}, served | {"health": 8003}, served)


@pytest.mark.parametrize("manifest", ["", MANIFEST + "server: {http_port: 9000}"])
def test_http_adds_port_8000_to_the_server_the_container_and_the_service(manifest):
    wanted = tuple(found | {"http": 8000} for found in ports(render()))
    assert ports(render(HTTP | {"manifest": manifest})) == wanted


@pytest.mark.parametrize("server", ["server:", "server: {http_port: null}"])
def test_a_manifest_that_names_no_http_port_needs_no_http(server):
    assert ports(render({"manifest": MANIFEST + server})) == ports(render())


@pytest.mark.parametrize(("secret", "protocol"), [("", "http"), ("server", "https")])
def test_the_service_tells_proxies_whether_http_is_encrypted(secret, protocol):
    service = one(render(HTTP | {"tls": {"secretName": secret}}), "Service")
    (port,) = (port for port in service["spec"]["ports"] if port["name"] == "http")
    assert port["appProtocol"] == protocol


def test_models_from_the_hub_get_http_a_cache_and_the_token_but_need_no_claim():
    hub = {"cacheVolume": {"persistentVolumeClaim": {"claimName": "cache"}}, "tokenSecretName": "t"}
    objects = render({"models": ["hf:acme/a", "hf:acme/b@v1"], "hub": hub})
    assert container(objects)["args"][:3] == ["serve", "hf:acme/a", "hf:acme/b@v1"]
    assert ports(objects) == ports(render(HTTP))
    volumes = {volume.pop("name"): volume for volume in pod(objects)["spec"]["volumes"]}
    assert volumes == {"unpacked": {"emptyDir": {}}, "hub": hub["cacheVolume"]}
    home, token = container(objects)["env"]
    assert {"name": "hub", "mountPath": home["value"]} in container(objects)["volumeMounts"]
    assert (token["name"], token["valueFrom"]["secretKeyRef"]["name"]) == ("HF_TOKEN", "t")


def test_a_manifest_may_mix_the_hub_with_the_model_volume():
    objects = render(
        {"manifest": "models: [{name: a, path: 'hf:a/b'}, {name: b, path: /models/b}]"}
    )
    assert {"models", "hub"} < {volume["name"] for volume in pod(objects)["spec"]["volumes"]}


def test_session_affinity_is_off_unless_asked_for():
    plain = one(render(), "Service")["spec"]
    sticky = one(render({"service": {"sessionAffinity": "ClientIP"}}), "Service")["spec"]
    assert "sessionAffinity" not in plain
    assert sticky == plain | {"sessionAffinity": "ClientIP"}


@pytest.mark.parametrize(
    "values", [{}, {"manifest": MANIFEST, "service": {"headless": True}}, HTTP], ids=str
)
def test_values_reused_from_the_release_need_none_of_the_newer_ones(tmp_path, values):
    chart = chart_with_released_defaults(tmp_path)
    reused = output(helm("template", "aotiserve", chart, values=values))
    assert list(yaml.safe_load_all(reused)) == render(values | {"image": "aotiserve:0.2.0"})


def test_the_manuals_variables_for_traces_reach_the_container_in_order():
    manual = (ROOT / "docs/deploying.md").read_text()
    values = yaml.safe_load(re.search(r"## Traces\n.*?```yaml\n(.*?)```", manual, re.S)[1])
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in [variable["name"] for variable in values["env"]]
    assert container(render(values))["env"] == values["env"]


@pytest.mark.parametrize(
    ("suffix", "protocol", "flag", "port_name"),
    [("", "grpc-v2", "--grpc-port", "h2c"), ("-rest", "v2", "--http-port", "http1")],
    ids=["grpc", "rest"],
)
def test_a_kserve_runtime_has_one_protocol_and_one_port(suffix, protocol, flag, port_name):
    runtime, example = kserve(f"runtime{suffix}"), kserve(f"example{suffix}")
    model = example["spec"]["predictor"]["model"]
    assert model["runtime"] == runtime["metadata"]["name"] == f"aotiserve{suffix}"
    assert [model["protocolVersion"]] == runtime["spec"]["protocolVersions"] == [protocol]
    assert model["modelFormat"]["name"] == runtime["spec"]["supportedModelFormats"][0]["name"]

    (server,) = runtime["spec"]["containers"]
    (port,) = server["ports"]  # Knative allows one, and takes its protocol from its name.
    assert port["name"] == port_name
    assert f"{flag}={port['containerPort']}" in server["args"]
    assert any("--http-port" in argument for argument in server["args"]) == (protocol == "v2")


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
