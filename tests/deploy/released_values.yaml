# The chart's values.yaml in release 0.2.0. `helm upgrade --reuse-values` renders with these alone.
image: aotiserve:0.2.0
imagePullSecrets: []
modelVolume: {}
manifest: ""
watch: true
extraArgs: []
env: []
replicas: 1
gpus: 1
resources:
  requests: {cpu: "2", memory: 4Gi}
maxConnectionAgeSeconds: 10
shutdownDelaySeconds: 20
drainTimeoutSeconds: 30
rollingUpdate:
  maxSurge: 1
  maxUnavailable: 0
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
service:
  headless: false
tls:
  secretName: ""
  clientCASecretName: ""
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  targetQueueMilliseconds: 50
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
runtimeClassName: ""
serviceAccountName: ""
