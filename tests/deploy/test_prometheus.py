"""A real Prometheus scrapes the real server, and answers the queries that we ship."""

import json
import math
import re
import urllib.parse

import pytest
import torch

from tests.deploy.tools import (
    ADAPTER_RULE,
    ALERTS,
    DASHBOARD,
    autoscaling_query,
    daemon,
    fetch,
    free_ports,
    on_path,
)
from tests.e2e.harness import Server, entry, wait_until, write_manifest
from tests.models.basic import Mlp
from tests.models.case import BATCH, Call, Case

pytestmark = [pytest.mark.slow, pytest.mark.cluster]
BOARD = json.loads(DASHBOARD.read_text())
PANELS = [panel for panel in BOARD["panels"] if panel["type"] != "row"]
VARIABLES = [variable for variable in BOARD["templating"]["list"] if variable["type"] == "query"]
CHOSEN = {"namespace": "serving", "job": "aotiserve", "model": "Mlp|RunningSum"}
ALL = {variable["name"]: variable["allValue"] for variable in VARIABLES}


class RunningSum(Case):
    dynamic_shapes = (BATCH, BATCH)

    def forward(self, x, total):
        return 2 * (total + x), total + x

    def call(self, rows):
        return Call((torch.randn(rows, 2), torch.randn(rows, 2)))


def fill(text, choices):
    choices = choices | {"__rate_interval": "10m"}
    return re.sub(r"\$(\w+)", lambda name: choices[name[1]], text)


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    """Evaluates PromQL over two scrapes or more, with requests between them."""
    program, folder = on_path("prometheus"), tmp_path_factory.mktemp("prometheus")
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        return json.loads(fetch(url))["data"]["result"]

    rollout = entry(Mlp), entry(Mlp, version=2, traffic=1e-9), entry(Mlp, version=3, shadow=1)
    models = *rollout, entry(RunningSum, state={"input_1": "output_1"}, load="on_demand")
    with Server(write_manifest(folder, *models, server={"max_model_memory": "1GB"})) as server:
        target = {
            "targets": [urllib.parse.urlsplit(server.metrics_url).netloc],
            "labels": {"namespace": "serving", "pod": "aotiserve-0"},
        }
        job = {"job_name": "aotiserve", "scrape_interval": "1s", "static_configs": [target]}
        (folder / "config.yaml").write_text(json.dumps({"scrape_configs": [job]}))
        command = [
            program,
            f"--config.file={folder}/config.yaml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={address}",
        ]
        with daemon(command, folder / "log", ready=lambda: query("up == 1")):
            x = {"name": "input_0", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
            for step in range(1, 21):
                server.model(Mlp)(torch.ones(step, 500))
                place = {"sequence_id": 1, "sequence_start": step == 1, "sequence_end": step == 20}
                body = {"inputs": [x], "parameters": place}
                fetch(f"{server.http_url}/v2/models/RunningSum/infer", body)
            wait_until(lambda: len(query('aotiserve_requests_total{code="OK"} == 20')) == 2)
            # A rate needs two samples, and these series may have only just begun.
            wait_until(lambda: query("rate(aotiserve_http_responses_total[10m])"))
            wait_until(lambda: query("rate(aotiserve_sequences_ended_total[10m])"))
            wait_until(
                lambda: (
                    server.model(Mlp)(torch.ones(1, 500)).any()
                    and query("rate(aotiserve_shadow_difference_count[10m]) > 0")
                )
            )
            wait_until(lambda: query("rate(aotiserve_model_evictions_total[10m])"))
            yield query


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_a_panel_has_data_and_follows_the_variables(query, panel):
    for target in panel["targets"]:
        for choices in (CHOSEN, ALL):
            series = query(fill(target["expr"], choices))
            assert series, target["expr"]
            for found in series:
                assert math.isfinite(float(found["value"][1])), target["expr"]
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(found["metric"])
        for name in {"namespace", "job", "model"} & {"namespace", "job", *series[0]["metric"]}:
            assert not query(fill(target["expr"], CHOSEN | {name: "another"}))


@pytest.mark.parametrize("variable", VARIABLES, ids=lambda variable: variable["name"])
def test_a_variable_offers_its_values(query, variable):
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    offered = {found["metric"][label] for found in query(fill(selector, ALL))}
    assert offered == set(CHOSEN[variable["name"]].split("|"))


def test_the_autoscaling_rule_finds_the_pod_and_its_queue_time(query):
    assert query(ADAPTER_RULE["seriesQuery"])
    (found,) = query(autoscaling_query('namespace="serving",pod=~"aotiserve-0|aotiserve-1"'))
    assert found["metric"] == {"pod": "aotiserve-0"}
    assert 0 < float(found["value"][1]) < math.inf


def test_the_alerts_read_series_that_the_server_exports(query):
    text = ALERTS.read_text()
    selectors = set(re.findall(r"aotiserve_\w+", text))
    for name, label, values in re.findall(r'(aotiserve_\w+){(\w+)=~"(.*?)"}', text):
        selectors |= {f'{name}{{{label}="{value}"}}' for value in values.split("|")}
    assert [selector for selector in sorted(selectors) if not query(selector)] == []
