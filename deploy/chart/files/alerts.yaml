# Prometheus alert rules for every aotiserve that it scrapes. docs/monitoring.md explains them.
groups:
  - name: aotiserve
    rules:
      - alert: AotiserveDown
        # A target is known by what it has exported, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(aotiserve_build_info[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: AotiserveModelUnavailable
        expr: max by (namespace, job, model) (aotiserve_model_ready) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No replica serves {{ $labels.model }}."

      - alert: AotiserveServerErrors
        expr: |
          sum by (namespace, job, model) (rate(aotiserve_requests_total{code=~"INTERNAL|UNAVAILABLE"}[5m]))
            / sum by (namespace, job, model) (rate(aotiserve_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The server fails {{ $value | humanizePercentage }} of the requests for {{ $labels.model }}."

      - alert: AotiserveCanaryFails
        # Any error counts, since a canary may refuse the requests that its base accepts.
        expr: |
          (
            sum by (namespace, job, model, version) (rate(aotiserve_requests_total{code!~"OK|CANCELLED"}[10m]))
              / sum by (namespace, job, model, version) (rate(aotiserve_requests_total[10m]))
              and on (namespace, job, model, version) aotiserve_rollout_share{role="canary"} > 0
          ) > on (namespace, job, model) group_left 0.01 + 2 * max by (namespace, job, model) (
            sum by (namespace, job, model, version) (rate(aotiserve_requests_total{code!~"OK|CANCELLED"}[10m]))
              / sum by (namespace, job, model, version) (rate(aotiserve_requests_total[10m]))
              and on (namespace, job, model, version) aotiserve_rollout_share{role="base"}
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.model }} fails {{ $value | humanizePercentage }} of its requests, which is more than its base."

      - alert: AotiserveOverloaded
        expr: |
          sum by (namespace, job, model) (rate(aotiserve_refusals_total{reason=~"queue_full|queue_bytes|server_full|too_late|expired"}[5m]))
            / sum by (namespace, job, model) (rate(aotiserve_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has no room or time for {{ $value | humanizePercentage }} of its requests."

      - alert: AotiserveWorkerCrashes
        # One bad request can cost three crashes.
        expr: sum by (namespace, job, model) (increase(aotiserve_worker_crashes_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "The workers of {{ $labels.model }} keep crashing."

      - alert: AotiserveStateLost
        expr: sum by (namespace, job, model) (increase(aotiserve_state_resets_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A crash reset the state of {{ $labels.model }}."

      - alert: AotiserveReloadFailed
        expr: aotiserve_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not apply a change to its models."

      - alert: AotiserveMemoryNearlyFull
        expr: aotiserve_device_memory_used_bytes / aotiserve_device_memory_total_bytes > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The memory of {{ $labels.device }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
