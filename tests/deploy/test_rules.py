"""The alerts and the autoscaling query, on made-up series."""

import json

import yaml

from tests.deploy.tools import ALERTS, HERE, autoscaling_query, on_path, output, run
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
