# Gives the chart's autoscaler its metric. Add the rule to prometheus-adapter's configuration.
rules:
  - seriesQuery: aotiserve_queue_duration_seconds_count{namespace!="",pod!=""}
    resources:
      overrides:
        namespace: {resource: namespace}
        pod: {resource: pod}
    name: {matches: "^.*$", as: aotiserve_mean_queue_seconds}
    # The floor makes an idle pod 0 instead of NaN.
    metricsQuery: >-
      sum by (<<.GroupBy>>) (rate(aotiserve_queue_duration_seconds_sum{<<.LabelMatchers>>}[2m]))
      / clamp_min(sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m])), 1e-9)
