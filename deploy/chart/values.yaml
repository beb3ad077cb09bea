# docs/deploying.md explains these.

# No image is published. Build the Dockerfile, and name your copy.
image: aotiserve:0.3.0
imagePullSecrets: []

# What to serve, such as hf:ORG/NAME or /models/bert.pt2. With neither these nor a manifest, /models
# is served as a folder. Models from the hub need the image's target `hub`.
models: []
# Any volume source, mounted read-only at /models. Empty means the volume claim "models", unless
# models come from the hub and nothing names /models.
modelVolume: {}
# The text of a manifest, as from --set-file.
manifest: ""
# Files for its Python steps, which lie beside it: {steps.py: TEXT}.
stepFiles: {}
hub:
  # Any volume source, for downloads and exports. Without one, each new pod exports again.
  cacheVolume: {}
  # A Secret with `token`, for private models.
  tokenSecretName: ""
# A Secret with `keys`, one on each line. Clients must then send one.
apiKeySecretName: ""
# Whether running pods follow changes to the manifest's models and to the packages.
watch: true
# More flags for `aotiserve serve`, such as --skip-failed or --log-format=json.
extraArgs: []
# The container's environment, such as OTEL_EXPORTER_OTLP_ENDPOINT for traces.
env: []

http:
  # Serves HTTP on port 8000, beside gRPC and with the same TLS.
  enabled: false

replicas: 1
# For each pod. 0 serves on the CPU.
gpus: 1
resources:
  requests: {cpu: "2", memory: 4Gi}

# Keep the delay above 1.1 times the age, plus the time for which clients still find a pod that is
# being removed. An age of 0 is no limit.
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
  # DNS then gives each pod's address, for clients that balance their own calls.
  headless: false
  # ClientIP keeps each client on one pod, as a sequence needs.
  sessionAffinity: None

tls:
  # A Secret with tls.crt and tls.key.
  secretName: ""
  # A Secret with ca.crt. Clients then need a certificate that it signed.
  clientCASecretName: ""

# Needs the rule of deploy/prometheus-adapter.yaml.
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  targetQueueMilliseconds: 50

# `labels` are those by which your Prometheus Operator or Grafana sidecar finds the object.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# These go into the pod as they are.
initContainers: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
runtimeClassName: ""
serviceAccountName: ""
