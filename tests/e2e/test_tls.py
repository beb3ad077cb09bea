"""TLS and mutual TLS, with certificates made for the test."""

import json
import shutil
import ssl
import subprocess

import grpc
import pytest
import torch

import aotiserve
from tests.e2e.harness import PATIENCE, assert_same, entry, refusal, run, wait_until
from tests.e2e.raw_client import INFER, RawClient, framed, silent_connections
from tests.models.basic import Mlp
from tests.models.case import eager, expected, package

X = torch.ones(1, 500)
SERVER = {"certificate": "server.pem", "key": "server.key"}


@pytest.fixture(autouse=True)
def _certificates(tmp_path):
    for name in ("server", "client", "stranger"):
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
            f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        )
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)


def answers(server, folder, trusting="server", identity=None):
    files = [f"{trusting}.pem", *([f"{identity}.key", f"{identity}.pem"] if identity else [])]
    credentials = grpc.ssl_channel_credentials(*((folder / file).read_bytes() for file in files))
    with aotiserve.Client(server.address, credentials=credentials) as client:
        try:
            return client.model("Mlp", timeout=PATIENCE)(X).shape == (1, 128)
        except aotiserve.Error as error:
            if error.code != grpc.StatusCode.UNAVAILABLE:
                raise
            return False


def test_tls_refuses_plain_text_and_follows_a_renewal(serve, tmp_path):
    server = serve(entry(Mlp), server={"tls": SERVER})
    assert answers(server, tmp_path)
    assert refusal(server.model(Mlp), X).startswith("UNAVAILABLE")

    for suffix in ("pem", "key"):
        shutil.copy(tmp_path / f"stranger.{suffix}", tmp_path / f"server.{suffix}")
    wait_until(lambda: answers(server, tmp_path, trusting="stranger"))


@pytest.mark.sanitized
def test_tls_carries_large_messages_and_drops_what_stalls(serve, tmp_path):
    server = serve(entry(Mlp), server={"tls": SERVER, "stall_timeout": "2s"})
    trusted = tmp_path / "server.pem"
    credentials = grpc.ssl_channel_credentials(trusted.read_bytes())
    with aotiserve.Client(server.address, credentials=credentials) as client:
        call = eager(Mlp).call(10_000)
        assert_same(client.model("Mlp", timeout=PATIENCE)(*call.args), expected(Mlp, call))

    context = ssl.create_default_context(cafile=trusted)
    with (
        silent_connections(server.address, 1) as (no_handshake,),
        RawClient(server.address, tls=context) as stalled,
    ):
        stalled.send(upload := stalled.start(INFER), framed(bytes(100_000))[:-1])
        assert "stall_timeout" in stalled.why_ended(upload)[1]
        assert no_handshake.recv(1) == b""


def test_mutual_tls_admits_only_known_clients_and_logs_few_of_the_rest(serve, tmp_path):
    server = serve(
        entry(Mlp), server={"tls": SERVER}, flags=[f"--tls-client-ca={tmp_path}/client.pem"]
    )
    assert answers(server, tmp_path, identity="client")
    before = server.log.count("\n")
    for identity in (None, "stranger") * 30:
        assert not answers(server, tmp_path, identity=identity)
    assert server.log.count("\n") - before < 30


def test_the_health_port_needs_no_tls_and_serves_no_model(serve):
    server = serve(entry(Mlp), server={"tls": SERVER, "health_port": 0})
    address = server.wait_for_log(r"health on (\S+)\n")[1]
    assert server.health(address) == (True, True)
    with aotiserve.Client(address) as client:
        assert refusal(client.model("Mlp"), X).startswith("UNIMPLEMENTED")


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--tls-certificate=server.pem", "needs both"),
        ("--tls-client-ca=client.pem", "needs both"),
        ("--tls-certificate=gone.pem --tls-key=server.key", "gone.pem"),
        ("--tls-certificate=server.key --tls-key=server.pem", "cannot serve TLS with server.key"),
        ("--tls-certificate=server.pem --tls-key=client.key", "cannot serve TLS with server.pem"),
        ("--tls-certificate=server.pem --tls-key=server.key --tls-client-ca=client.key", "TLS"),
    ],
)
def test_files_that_cannot_work_stop_the_start(tmp_path, flags, text):
    ports = ["--grpc-port=0", "--metrics-port=0"]
    done = run("serve", package(Mlp), *ports, *flags.split(), cwd=tmp_path)
    assert done.returncode > 0
    assert text in done.stderr


@pytest.mark.sanitized
def test_http_has_the_same_tls_and_the_same_check_of_clients(serve, tmp_path):
    server = serve(entry(Mlp), server={"tls": SERVER | {"client_ca": "client.pem"}})
    (tmp_path / "body").write_text(json.dumps([torch.ones(2000, 500).tolist()]))

    def curl(identity, url=server.http_url):
        command = ["curl", "-s", "--noproxy", "*", "--cacert", "server.pem", "-d", "@body"]
        command += ["--cert", f"{identity}.pem", "--key", f"{identity}.key"] if identity else []
        done = subprocess.run(
            [*command, f"{url}/v2/models/Mlp/call"], cwd=tmp_path, capture_output=True
        )
        return len(json.loads(done.stdout)) if done.returncode == 0 else None

    assert curl("client") == 2000
    assert [curl("stranger"), curl(None), curl("client", f"http://{server.http_address}")] == [
        None
    ] * 3
