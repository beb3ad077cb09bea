"""A real Kubernetes API server judges the objects. It has no nodes, so no pod runs."""

import itertools
import json

import pytest
import yaml

from tests.deploy.tools import (
    CHART,
    DEPLOY,
    EVERYTHING,
    HERE,
    certificate,
    chart_with_released_defaults,
    container,
    daemon,
    free_ports,
    helm,
    kserve,
    one,
    output,
    pod,
    programs,
    render,
    run,
)

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
NAMESPACES = (f"test-{number}" for number in itertools.count())
CUSTOM_KINDS = {"ServiceMonitor", "PrometheusRule"}  # Their operator defines them.


class Namespace:
    """A new namespace that enforces the `restricted` Pod Security level."""

    def __init__(self, kubeconfig):
        self.kubeconfig, self.name = kubeconfig, next(NAMESPACES)
        output(self.kubectl("create", "namespace", self.name))
        level = "pod-security.kubernetes.io/enforce=restricted"
        output(self.kubectl("label", "namespace", self.name, level))
        output(self.kubectl("create", "serviceaccount", "default"))

    def kubectl(self, *arguments, stdin=""):
        return kubectl(self.kubeconfig, f"--namespace={self.name}", *arguments, stdin=stdin)

    def apply(self, *objects, flags=()):
        flags = ["--validate=strict", "--warnings-as-errors", *flags]
        return self.kubectl("apply", *flags, "--filename=-", stdin=yaml.safe_dump_all(objects))

    def get(self, *arguments):
        return json.loads(output(self.kubectl("get", *arguments, "--output=json")))

    def install(self, release, values, *flags, chart=CHART):
        command = ["upgrade", "--install", release, chart, f"--namespace={self.name}", *flags]
        output(helm(*command, values=values, kubeconfig=self.kubeconfig))


def kubectl(kubeconfig, *arguments, stdin=""):
    flags = [f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig.with_name('cache')}"]
    return run(programs("cluster") / "kubectl", *flags, *arguments, stdin=stdin)


def as_pod(template, name="pod"):
    metadata = {**template.get("metadata", {}), "name": name}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def load(path):
    return list(yaml.safe_load_all(path.read_text()))


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    crt, key, config = folder / "tls.crt", folder / "tls.key", folder / "kubeconfig"
    certificate("cluster", crt, key)
    (folder / "tokens").write_text("token,admin,admin,system:masters\n")
    *etcd_ports, port = free_ports(3)
    clients, peers = (f"http://127.0.0.1:{number}" for number in etcd_ports)
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(crt)}
    settings = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    config.touch(0o600)
    config.write_text(json.dumps(settings))
    etcd = [
        programs("cluster") / "etcd",
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    api_server = [
        programs("cluster") / "kube-apiserver",
        f"--etcd-servers={clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # It refuses a loopback address.
        f"--secure-port={port}",
        f"--tls-cert-file={crt}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={folder}/tokens",
        "--anonymous-auth=false",
        "--service-account-issuer=test",
        f"--service-account-key-file={crt}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]

    def ready():
        return kubectl(config, "get", "--raw=/readyz").returncode == 0

    with (
        daemon(etcd, folder / "etcd.log", ready=lambda: True),  # The API server waits for it.
        daemon(api_server, folder / "api-server.log", ready),
    ):
        yield config


@pytest.fixture
def namespace(kubeconfig):
    return Namespace(kubeconfig)


def test_the_namespace_refuses_an_unknown_field_and_a_lax_pod(namespace):
    objects = render()
    container(objects)["securityContext"]["allowPrivilegeEscalation"] = True
    assert "violates PodSecurity" in namespace.apply(as_pod(pod(objects))).stderr
    container(objects)["livenessProbe"]["timeout"] = 5
    assert "unknown field" in namespace.apply(one(objects, "Deployment")).stderr


@pytest.mark.parametrize(
    "values",
    [
        {},
        EVERYTHING,
        {"gpus": 0, "watch": False, "replicas": 0, "podDisruptionBudget": {"enabled": False}},
        {
            "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1},
            "serviceMonitor": {"enabled": True},
        },
    ],
    ids=["defaults", "everything", "cpu", "no spare gpu"],
)
@pytest.mark.parametrize("release", ["aotiserve", "9" * 53], ids=["short", "longest"])
def test_the_objects_and_their_pod_are_admitted(namespace, values, release):
    runtime_class = {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "nvidia"},
        "handler": "nvidia",
    }
    output(namespace.apply(runtime_class))
    objects = [item for item in render(values, release) if item["kind"] not in CUSTOM_KINDS]
    created = output(namespace.apply(*objects, as_pod(pod(objects))))
    assert created.count(" created\n") == len(objects) + 1


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client side", "server side"])
def test_the_plain_manifests_apply_over_the_released_ones(namespace, flags):
    released, current = load(HERE / "released.yaml"), load(DEPLOY / "kubernetes.yaml")
    output(namespace.apply(*released, flags=flags))
    before = namespace.get("deployments,services")["items"]
    output(namespace.apply(*current, flags=flags))
    after = namespace.get("deployments,services")["items"]

    assert [item["metadata"]["uid"] for item in after] == [b["metadata"]["uid"] for b in before]
    assert container(after)["args"] == container(current)["args"]
    assert one(after, "Service")["spec"] == one(before, "Service")["spec"]
    assert pod(after)["metadata"] == pod(before)["metadata"]
    assert pod(after)["spec"]["volumes"] == pod(before)["spec"]["volumes"]


def test_releases_in_one_namespace_select_only_their_own_pods(namespace):
    releases = ["aotiserve", "bert", "aotiserve-bert"]
    for release in releases:
        namespace.install(release, {"podLabels": {"app.kubernetes.io/name": "aotiserve"}})
    for deployment in namespace.get("deployments")["items"]:
        output(namespace.apply(as_pod(pod([deployment]), deployment["metadata"]["name"])))

    selecting = namespace.get("deployments,services,poddisruptionbudgets")["items"]
    assert len(selecting) == 3 * len(releases)
    for item in selecting:
        labels = item["spec"]["selector"].get("matchLabels", item["spec"]["selector"])
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        pods = namespace.get("pods", f"--selector={selector}")["items"]
        assert [found["metadata"]["name"] for found in pods] == [item["metadata"]["name"]]


def test_an_upgrade_of_the_models_changes_the_config_map_and_no_pod(namespace):
    for name in ("first", "second"):
        manifest = f"models: [{{name: {name}, path: /models/{name}.pt2}}]"
        namespace.install("aotiserve", {"manifest": manifest})
        assert namespace.get("configmap/aotiserve-manifest")["data"]["manifest.yaml"] == manifest
    assert namespace.get("deployment/aotiserve")["metadata"]["generation"] == 1


def test_an_upgrade_has_http_and_affinity_only_while_they_are_asked_for(namespace, tmp_path):
    def upgrade(values):
        namespace.install("aotiserve", values, "--reuse-values")
        return namespace.get("service/aotiserve")["spec"]

    namespace.install("aotiserve", {"gpus": 0}, chart=chart_with_released_defaults(tmp_path))
    before = namespace.get("service/aotiserve")["spec"]
    assert upgrade({}) == before
    assert namespace.get("deployment/aotiserve")["metadata"]["generation"] == 1

    asked = upgrade({"http": {"enabled": True}, "service": {"sessionAffinity": "ClientIP"}})
    assert [port["port"] for port in asked["ports"]] == [8001, 8002, 8000]
    assert asked["sessionAffinity"] == "ClientIP"
    assert asked["sessionAffinityConfig"] == {"clientIP": {"timeoutSeconds": 3 * 3600}}
    assert upgrade({"http": {"enabled": False}, "service": {"sessionAffinity": "None"}}) == before


@pytest.mark.parametrize("suffix", ["", "-rest"], ids=["grpc", "rest"])
def test_a_pod_of_a_kserve_runtime_is_admitted(namespace, suffix):
    spec = kserve(f"runtime{suffix}")["spec"]
    model = kserve(f"example{suffix}")["spec"]["predictor"]["model"]
    containers = [spec["containers"][0] | {"resources": model["resources"]}]
    template = {"spec": {"containers": containers, "volumes": spec["volumes"]}}
    assert output(namespace.apply(as_pod(template))) == "pod/pod created\n"
