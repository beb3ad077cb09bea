"""The alerts, the autoscaling query and the dashboard's sums, on made-up series."""

import json
import re

import pytest
import yaml

from tests.deploy.tools import ALERTS, DASHBOARD, HERE, autoscaling_query, on_path, output, run
from tests.models.case import ROOT

CASES = HERE / "alert_cases.yaml"


def promtool(*arguments):
    return output(run(on_path("promtool"), *arguments))


def test_alerts_fire_when_they_should():
    assert "SUCCESS" in promtool("check", "rules", ALERTS)
    assert "SUCCESS" in promtool("test", "rules", CASES)


def test_every_alert_is_in_the_manual_and_is_tested_firing_and_silent():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    names = [rule["alert"] for rule in group["rules"]]
    tested = {
        (case["alertname"], "exp_alerts" in case)
        for test in yaml.safe_load(CASES.read_text())["tests"]
        for case in test["alert_rule_test"]
    }
    assert tested == {(name, fires) for name in names for fires in (True, False)}
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_the_autoscaling_query_is_each_pods_mean_wait_and_zero_when_idle(tmp_path):
    each_minute = [  # Pod, model, seconds waited, requests.
        ("busy", "a", 45, 60),
        ("busy", "b", 15, 180),
        ("slow", "a", 30, 15),
        ("idle", "a", 0, 0),
        ("unselected", "a", 60, 60),
    ]
    series = [
        {
            "series": f'aotiserve_queue_duration_seconds_{part}{{pod="{pod}",model="{model}"}}',
            "values": f"0+{step}x5",
        }
        for pod, model, *steps in each_minute
        for part, step in zip(("sum", "count"), steps, strict=True)
    ]
    means = {"busy": 0.25, "slow": 2, "idle": 0}
    case = {
        "expr": autoscaling_query('pod=~"busy|slow|idle"'),
        "eval_time": "5m",
        "exp_samples": [{"labels": f'{{pod="{pod}"}}', "value": means[pod]} for pod in means],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [case]}
    (tmp_path / "cases.yaml").write_text(json.dumps({"tests": [test]}))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "cases.yaml")


@pytest.mark.parametrize(
    ("series", "values", "shown", "total"),
    [
        ('aotiserve_http_responses_total{status="400",', "0+60x5", '{status="400"}', 2),
        ("aotiserve_connections{", "3x5", "{}", 6),
        ("aotiserve_http_connections{", "3x5", "{}", 6),
        ('aotiserve_sequences{model="a",', "3x5", '{model="a"}', 6),
        ('aotiserve_sequence_bytes{model="a",', "3x5", '{model="a"}', 6),
        (
            'aotiserve_sequences_ended_total{model="a",reason="evicted",',
            "0+60x5",
            '{model="a",reason="evicted"}',
            2,
        ),
    ],
)
def test_a_panel_adds_up_the_replicas(tmp_path, series, values, shown, total):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = (target["expr"] for panel in panels for target in panel.get("targets", []))
    (query,) = (query for query in queries if series.partition("{")[0] + "{" in query)
    case = {
        "expr": re.sub(r"\$\w+", ".*", query.replace("$__rate_interval", "4m")),
        "eval_time": "5m",
        "exp_samples": [{"labels": shown, "value": total}],
    }
    replicas = [{"series": f'{series}pod="{pod}"}}', "values": values} for pod in "01"]
    test = {"interval": "1m", "input_series": replicas, "promql_expr_test": [case]}
    (tmp_path / "cases.yaml").write_text(json.dumps({"tests": [test]}))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "cases.yaml")
