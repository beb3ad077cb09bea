"""Runs Helm and the other programs that read the deployment files."""

import contextlib
import functools
import json
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.e2e.harness import PATIENCE, wait_until
from tests.models.case import ROOT

HERE = Path(__file__).parent
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"
ALERTS = CHART / "files/alerts.yaml"
DASHBOARD = CHART / "files/dashboard.json"
(ADAPTER_RULE,) = yaml.safe_load((DEPLOY / "prometheus-adapter.yaml").read_text())["rules"]

MANIFEST = "models:\n  - {name: mlp, path: /models/mlp.pt2}\n"
EVERYTHING = {
    "image": "example.com:5000/aotiserve@sha256:" + "0" * 64,
    "imagePullSecrets": [{"name": "registry"}],
    "modelVolume": {"csi": {"driver": "bucket.example.com", "readOnly": True}},
    "manifest": MANIFEST,
    "extraArgs": ["--skip-failed"],
    "env": [{"name": "OMP_NUM_THREADS", "value": "2"}],
    "http": {"enabled": True},
    "gpus": 2,
    "resources": {"limits": {"memory": "8Gi"}},
    "rollingUpdate": {"maxSurge": "50%"},
    "podDisruptionBudget": {"maxUnavailable": "25%"},
    "service": {"headless": True},
    "tls": {"secretName": "server", "clientCASecretName": "clients"},
    "autoscaling": {"enabled": True},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True, "labels": {"release": "prometheus"}},
    "dashboard": {"enabled": True},
    "podAnnotations": {"example.com/owner": "search"},
    "podLabels": {"team": "search"},
    "nodeSelector": {"gpu": "true"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "affinity": {
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": "zone", "labelSelector": {"matchLabels": {"team": "search"}}}
            ]
        }
    },
    "runtimeClassName": "nvidia",
    "serviceAccountName": "default",
}


@functools.cache
def programs(environment):
    """The bin folder of one of this folder's conda environments."""
    install = [ROOT / "scripts/environment.sh", "conda", HERE / f"{environment}.yml"]
    return Path(subprocess.check_output(install, text=True).strip(), "bin")


def on_path(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def run(*command, stdin=""):
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=PATIENCE)


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def helm(*arguments, values=None, kubeconfig="/dev/null"):
    command = [programs("helm") / "helm", f"--kubeconfig={kubeconfig}", *arguments, "--values=-"]
    return run(*command, stdin=json.dumps(values or {}, ensure_ascii=False))


def render(values=None, release="aotiserve"):
    return list(yaml.safe_load_all(output(helm("template", release, CHART, values=values))))


def chart_with_released_defaults(folder):
    """A copy of the chart whose values.yaml lacks every value that is newer than the release."""
    chart = shutil.copytree(CHART, folder / "chart")
    shutil.copy(HERE / "released_values.yaml", chart / "values.yaml")
    return chart


def kserve(name):
    return yaml.safe_load((DEPLOY / f"kserve/{name}.yaml").read_text())


def one(objects, kind):
    (found,) = (item for item in objects if item["kind"] == kind)
    return found


def pod(objects):
    return one(objects, "Deployment")["spec"]["template"]


def container(objects):
    (found,) = pod(objects)["spec"]["containers"]
    return found


def autoscaling_query(matchers):
    """What prometheus-adapter asks Prometheus for the pods that `matchers` select."""
    return (
        ADAPTER_RULE["metricsQuery"]
        .replace("<<.Series>>", ADAPTER_RULE["seriesQuery"].partition("{")[0])
        .replace("<<.LabelMatchers>>", matchers)
        .replace("<<.GroupBy>>", "pod")
    )


def certificate(name, certificate_file, key_file):
    command = (
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        " -addext subjectAltName=IP:127.0.0.1"
    )
    output(run(*command.split(), "-out", certificate_file, "-keyout", key_file))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def fetch(url, body=None):
    """Gets `url`, or posts `body` to it as JSON."""
    request = urllib.request.Request(url)
    if body is not None:
        request.data = json.dumps(body).encode()
        request.add_header("Content-Type", "application/json")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=PATIENCE) as response:
        return response.read().decode()


@contextlib.contextmanager
def daemon(command, log, ready):
    """Runs `command` for the block, which starts once `ready()` is true and raises no OSError."""

    def started():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(OSError):
            return ready()

    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            wait_until(started)
            yield
        finally:
            process.kill()
