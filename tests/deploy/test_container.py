"""The real server, with the arguments, files and probes that a pod would give it."""

import contextlib
import json
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import grpc
import pytest
import torch
import yaml

import aotiserve
from tests.deploy.tools import (
    DEPLOY,
    MANIFEST,
    certificate,
    container,
    fetch,
    free_ports,
    one,
    pod,
    render,
)
from tests.e2e.harness import BINARY, PATIENCE, refusal, wait_until
from tests.models.basic import Mlp
from tests.models.case import package

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
X = torch.ones(1, 500)


def project(folder, files):
    """Writes a ConfigMap or Secret volume as the kubelet does: by swapping one link."""
    folder.mkdir(parents=True, exist_ok=True)
    link, version = folder / "..data", Path(tempfile.mkdtemp(prefix="..", dir=folder))
    previous = link.resolve() if link.exists() else None
    for name, text in files.items():
        (version / name).write_text(text)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(link)
    if previous:
        shutil.rmtree(previous)
    else:
        for name in files:
            (folder / name).symlink_to(f"..data/{name}")


class Container:
    """Runs a container's `spec` with its paths under `root`, on free loopback ports."""

    def __init__(self, root, spec):
        self.root, self.spec = root, spec
        self.ports = dict(zip((8000, 8001, 8002, 8003), free_ports(4), strict=True))
        self.mounts = {m["name"]: root / m["mountPath"][1:] for m in spec["volumeMounts"]}
        assert not any("subPath" in mount for mount in spec["volumeMounts"])
        self.mounts["unpacked"].mkdir(parents=True)

    def localize(self, text):
        text = re.sub(r"(?<![^ =])/(?=models|mnt|etc)", f"{self.root}/", text)
        return re.sub(r"(?<=-port=)\d+", lambda port: str(self.ports[int(port[0])]), text)

    def address(self, port):
        return f"127.0.0.1:{self.ports[port]}"

    def mount(self, objects, secrets=None):
        """Fills the volumes of the chart's pod."""
        for volume in pod(objects)["spec"]["volumes"]:
            folder = self.mounts[volume["name"]]
            if "configMap" in volume:
                config_map = one(objects, "ConfigMap")
                assert config_map["metadata"]["name"] == volume["configMap"]["name"]
                project(folder, {k: self.localize(v) for k, v in config_map["data"].items()})
            elif "secret" in volume:
                project(folder, secrets[volume["secret"]["secretName"]])
            elif "persistentVolumeClaim" in volume and not folder.exists():
                folder.mkdir()
                shutil.copy(package(Mlp), folder / "mlp.pt2")

    def probe(self, kind):
        if aim := self.spec[f"{kind}Probe"].get("httpGet"):
            with contextlib.suppress(OSError):  # Also for a status of 400 or more.
                fetch(f"http://{self.address(aim['port'])}{aim['path']}")
                return True
            return False
        aim = self.spec[f"{kind}Probe"]["grpc"]
        service = aim.get("service", "").encode()
        with grpc.insecure_channel(self.address(aim["port"])) as channel:
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            with contextlib.suppress(grpc.RpcError):
                return check(bytes([0x0A, len(service)]) + service, PATIENCE) == b"\x08\x01"
        return False

    def answers(self, model="mlp", credentials=None):
        client = aotiserve.Client(self.address(8001), credentials=credentials)
        with client, contextlib.suppress(aotiserve.Error):
            return client.model(model, timeout=PATIENCE)(X).shape == (1, 128)
        return False

    def answers_over_http(self, model="mlp"):
        x = {"name": "input_0", "datatype": "FP32", "shape": X.shape, "data": X.flatten().tolist()}
        reply = fetch(f"http://{self.address(8000)}/v2/models/{model}/infer", {"inputs": [x]})
        return json.loads(reply)["outputs"][0]["shape"] == [1, 128]

    @contextlib.contextmanager
    def running(self):
        def ready():
            assert process.poll() is None
            return self.probe("readiness")

        command = ["env", "AOTISERVE_HOST=127.0.0.1", f"TMPDIR={self.root}/var/cache/aotiserve"]
        command += [BINARY, *map(self.localize, self.spec["args"])]
        with subprocess.Popen(command) as process:
            try:
                wait_until(ready)
                assert self.probe("liveness")
                assert "startupProbe" not in self.spec or self.probe("startup")
                yield process
            finally:
                process.kill()


def from_chart(root, values, secrets=None):
    objects = render(values)
    server = Container(root, container(objects))
    server.mount(objects, secrets)
    return server


def test_the_defaults_serve_the_volume_and_keep_answering_after_sigterm(tmp_path):
    server = from_chart(tmp_path, {})
    with server.running() as process:
        annotations = pod(render())["metadata"]["annotations"]
        address = server.address(int(annotations["prometheus.io/port"]))
        assert 'model="mlp"' in fetch(f"http://{address}{annotations['prometheus.io/path']}")

        process.send_signal(signal.SIGTERM)
        wait_until(lambda: not server.probe("readiness"))
        assert server.answers()
        assert server.probe("liveness")
        assert process.wait(PATIENCE) == 0


def test_a_pod_with_http_keeps_answering_on_both_ports_after_sigterm(tmp_path):
    server = from_chart(tmp_path, {"http": {"enabled": True}})
    with server.running() as process:
        process.send_signal(signal.SIGTERM)
        wait_until(lambda: not server.probe("readiness"))
        assert server.answers_over_http()
        assert server.answers()


def test_a_service_named_aotiserve_http_neither_stops_a_pod_nor_opens_a_port(tmp_path, monkeypatch):
    server = from_chart(tmp_path, {})
    # The kubelet gives every pod a variable NAME_PORT for each Service in its namespace.
    monkeypatch.setenv("AOTISERVE_HTTP_PORT", f"tcp://{server.address(8000)}")
    with server.running(), pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", server.ports[8000]), PATIENCE).close()


def test_a_running_pod_follows_its_config_map(tmp_path):
    server = from_chart(tmp_path, {"manifest": MANIFEST})
    with server.running():
        assert server.answers("mlp")
        server.mount(render({"manifest": MANIFEST.replace("mlp,", "renamed,")}))
        wait_until(lambda: server.answers("renamed") and not server.answers("mlp"))
        assert server.probe("readiness")


@pytest.mark.parametrize("client_ca", ["", "clients"], ids=["tls", "mutual tls"])
def test_probes_pass_with_tls(tmp_path, client_ca):
    pem = {}
    for name in ("server", "client"):
        files = tmp_path / f"{name}.crt", tmp_path / f"{name}.key"
        certificate(name, *files)
        pem |= {file.name: file.read_text() for file in files}
    secrets = {
        "server": {"tls.crt": pem["server.crt"], "tls.key": pem["server.key"]},
        "clients": {"ca.crt": pem["client.crt"]},
    }
    tls = {"secretName": "server", "clientCASecretName": client_ca}
    server = from_chart(tmp_path, {"manifest": MANIFEST, "tls": tls}, secrets)

    trust, *identity = (pem[name].encode() for name in ("server.crt", "client.key", "client.crt"))
    with server.running():
        assert server.answers(credentials=grpc.ssl_channel_credentials(trust, *identity))
        assert server.answers(credentials=grpc.ssl_channel_credentials(trust)) == (not client_ca)
        with aotiserve.Client(server.address(8001)) as plain:
            assert refusal(plain.model("mlp"), X).startswith("UNAVAILABLE")


@pytest.mark.parametrize(
    ("file", "answers"),
    [("runtime.yaml", Container.answers), ("runtime-rest.yaml", Container.answers_over_http)],
    ids=["grpc", "rest"],
)
def test_a_kserve_runtime_names_a_lone_package_after_its_service(tmp_path, file, answers):
    runtime = (DEPLOY / "kserve" / file).read_text().replace("{{.Name}}", "service")
    server = Container(tmp_path, yaml.safe_load(runtime)["spec"]["containers"][0])
    (tmp_path / "mnt/models").mkdir(parents=True)
    shutil.copy(package(Mlp), tmp_path / "mnt/models/model.pt2")
    with server.running():
        assert answers(server, "service")


def test_a_python_step_from_the_values_answers_only_those_with_a_key(tmp_path):
    tensors = "inputs: {x: {dtype: json}}, outputs: {y: {dtype: json}}"
    objects = render(
        {
            "manifest": f"models: [{{name: add, python: 'steps.py:add', {tensors}}}]",
            "stepFiles": {"steps.py": "def add(x):\n    return {'y': sum(x)}\n"},
            "apiKeySecretName": "keys",
            "shutdownDelaySeconds": 0,
        }
    )
    server = Container(tmp_path, container(objects))
    server.mount(objects, {"keys": {"keys": "0123456789abcdef\n"}})
    with server.running():
        with aotiserve.Client(server.address(8001), api_key="0123456789abcdef") as client:
            assert client.model("add")(x="[1, 2]")["y"] == "3"
        with aotiserve.Client(server.address(8001)) as client:
            assert "UNAUTHENTICATED" in refusal(client.model("add"), x="[1, 2]")
