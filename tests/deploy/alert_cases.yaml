# For `promtool test rules`. Beside each series that fires is one that must not, and a case without
# `exp_alerts` expects silence.
rule_files: [../../deploy/chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="j",instance="dead"}', values: 1x4 0x30}
      - {series: 'aotiserve_build_info{job="j",instance="dead"}', values: 1x4 stale}
      - {series: 'up{job="j",instance="removed"}', values: 1x4 0 stale}
      - {series: 'aotiserve_build_info{job="j",instance="removed"}', values: 1x4 stale}
      - {series: 'up{job="j",instance="another program"}', values: 0x35}
    alert_rule_test:
      - {alertname: AotiserveDown, eval_time: 8m}
      - alertname: AotiserveDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: j, instance: dead}
            exp_annotations: {summary: dead does not answer scrapes.}

  - interval: 1m
    input_series:
      - {series: 'aotiserve_model_ready{namespace="a",model="lost"}', values: 0x20}
      - {series: 'aotiserve_model_ready{namespace="b",model="lost"}', values: 1x20}
      - {series: 'aotiserve_model_ready{model="replicated",instance="1"}', values: 0x20}
      - {series: 'aotiserve_model_ready{model="replicated",instance="2"}', values: 1x20}
      - {series: 'aotiserve_model_ready{model="upgraded",version="1"}', values: 0x20}
      - {series: 'aotiserve_model_ready{model="upgraded",version="2"}', values: 1x20}
    alert_rule_test:
      - {alertname: AotiserveModelUnavailable, eval_time: 9m}
      - alertname: AotiserveModelUnavailable
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, model: lost}
            exp_annotations: {summary: No replica serves lost.}

  - interval: 1m
    input_series:
      - {series: 'aotiserve_requests_total{model="failing",code="OK"}', values: 0+98x30}
      - {series: 'aotiserve_requests_total{model="failing",code="INTERNAL"}', values: 0+1x30}
      - {series: 'aotiserve_requests_total{model="failing",code="UNAVAILABLE"}', values: 0+1x30}
      - {series: 'aotiserve_requests_total{model="misused",code="OK"}', values: 0+100x30}
      - {series: 'aotiserve_requests_total{model="misused",code="INVALID_ARGUMENT"}', values: 0+99x30}
      - {series: 'aotiserve_requests_total{model="misused",code="INTERNAL"}', values: 0+1x30}
      - {series: 'aotiserve_requests_total{model="idle",code="INTERNAL"}', values: 7x30}
    alert_rule_test:
      - {alertname: AotiserveServerErrors, eval_time: 9m}
      - alertname: AotiserveServerErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, model: failing}
            exp_annotations: {summary: The server fails 2% of the requests for failing.}

  - interval: 1m
    input_series:
      - {series: 'aotiserve_requests_total{model="swamped"}', values: 0+100x30}
      - {series: 'aotiserve_refusals_total{model="swamped",reason="too_late"}', values: 0+5x30}
      - {series: 'aotiserve_refusals_total{model="swamped",reason="queue_full"}', values: 0+5x30}
      - {series: 'aotiserve_requests_total{model="hedged"}', values: 0+100x30}
      - {series: 'aotiserve_refusals_total{model="hedged",reason="cancelled"}', values: 0+50x30}
      - {series: 'aotiserve_refusals_total{model="hedged",reason="expired"}', values: 0+4x30}
    alert_rule_test:
      - {alertname: AotiserveOverloaded, eval_time: 9m}
      - alertname: AotiserveOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: swamped}
            exp_annotations: {summary: swamped has no room or time for 10% of its requests.}

  - interval: 1m
    input_series:
      - {series: 'aotiserve_worker_crashes_total{model="often"}', values: 0x20 2+2x4 10x30}
      - {series: 'aotiserve_worker_crashes_total{model="once"}', values: 0x20 3x35}
    alert_rule_test:
      - alertname: AotiserveWorkerCrashes
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, model: often}
            exp_annotations: {summary: The workers of often keep crashing.}
      - {alertname: AotiserveWorkerCrashes, eval_time: 45m}

  - interval: 1m
    input_series:
      - {series: 'aotiserve_state_resets_total{model="reset"}', values: 0x4 1x30}
      - {series: 'aotiserve_state_resets_total{model="kept"}', values: 0x35}
    alert_rule_test:
      - alertname: AotiserveStateLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, model: reset}
            exp_annotations: {summary: A crash reset the state of reset.}
      - {alertname: AotiserveStateLost, eval_time: 25m}

  - interval: 1m
    input_series:
      - {series: 'aotiserve_last_reload_successful{instance="stuck"}', values: 1 0x10}
      - {series: 'aotiserve_last_reload_successful{instance="mended"}', values: 1 0 0 1x8}
    alert_rule_test:
      - {alertname: AotiserveReloadFailed, eval_time: 2m}
      - alertname: AotiserveReloadFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stuck}
            exp_annotations: {summary: stuck could not apply a change to its models.}

  - interval: 1m
    input_series:
      - {series: 'aotiserve_device_memory_used_bytes{instance="i",device="cuda:0"}', values: 98x20}
      - {series: 'aotiserve_device_memory_total_bytes{instance="i",device="cuda:0"}', values: 100x20}
      - {series: 'aotiserve_device_memory_used_bytes{instance="i",device="cpu"}', values: 180x20}
      - {series: 'aotiserve_device_memory_total_bytes{instance="i",device="cpu"}', values: 200x20}
    alert_rule_test:
      - {alertname: AotiserveMemoryNearlyFull, eval_time: 14m}
      - alertname: AotiserveMemoryNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: i, device: "cuda:0"}
            exp_annotations: {summary: "The memory of cuda:0 on i is 98% full."}

  - interval: 1m
    input_series:
      - {series: 'aotiserve_rollout_share{model="worse",version="1",role="base"}', values: 0.5x20}
      - {series: 'aotiserve_requests_total{model="worse",version="1",code="OK"}', values: 0+99x20}
      - {series: 'aotiserve_requests_total{model="worse",version="1",code="INVALID_ARGUMENT"}', values: 0+1x20}
      - {series: 'aotiserve_rollout_share{model="worse",version="2",role="canary"}', values: 0.5x20}
      - {series: 'aotiserve_requests_total{model="worse",version="2",code="OK"}', values: 0+90x20}
      - {series: 'aotiserve_requests_total{model="worse",version="2",code="INVALID_ARGUMENT"}', values: 0+10x20}
      - {series: 'aotiserve_rollout_share{model="alike",version="1",role="base"}', values: 0.5x20}
      - {series: 'aotiserve_requests_total{model="alike",version="1",code="OK"}', values: 0+90x20}
      - {series: 'aotiserve_requests_total{model="alike",version="1",code="INVALID_ARGUMENT"}', values: 0+10x20}
      - {series: 'aotiserve_rollout_share{model="alike",version="2",role="canary"}', values: 0.5x20}
      - {series: 'aotiserve_requests_total{model="alike",version="2",code="OK"}', values: 0+88x20}
      - {series: 'aotiserve_requests_total{model="alike",version="2",code="INVALID_ARGUMENT"}', values: 0+12x20}
    alert_rule_test:
      - {alertname: AotiserveCanaryFails, eval_time: 4m}
      - alertname: AotiserveCanaryFails
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: worse, version: "2"}
            exp_annotations:
              summary: Version 2 of worse fails 10% of its requests, which is more than its base.
