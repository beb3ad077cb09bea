# Lets KServe serve the model format "aoti" over REST. Set `image` first.
# Knative routes to one port of a pod, so gRPC has a runtime of its own, in runtime.yaml.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: aotiserve-rest
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: aoti, autoSelect: true}
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: aotiserve:0.3.0
      args:
        - serve
        - /mnt/models
        - --model-name={{.Name}}
        - --http-port=8000
        - --grpc-port=8001
        - --metrics-port=8002
        # A shutdown has to fit in a pod's default grace period of 30 s.
        - --max-connection-age=5s
        - --shutdown-delay=15s
        - --drain-timeout=10s
      ports:
        - {name: http1, containerPort: 8000, protocol: TCP}
      # KServe's own probe would pass as soon as the port opens, before the model loads.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8000}
        periodSeconds: 2
        timeoutSeconds: 2
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8000}
        initialDelaySeconds: 30
        timeoutSeconds: 5
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: unpacked, mountPath: /var/cache/aotiserve}
  volumes:
    - name: unpacked
      emptyDir: {}
