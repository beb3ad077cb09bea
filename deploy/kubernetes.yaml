# Serves the volume claim "models". Set the image first.
# `make manifests` writes this file from deploy/chart.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: aotiserve
  labels:
    app.kubernetes.io/name: aotiserve
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: aotiserve
---
apiVersion: v1
kind: Service
metadata:
  name: aotiserve
  labels:
    app.kubernetes.io/name: aotiserve
spec:
  selector:
    app.kubernetes.io/name: aotiserve
  ports:
    - name: grpc
      port: 8001
      targetPort: grpc
      appProtocol: kubernetes.io/h2c
    - {name: metrics, port: 8002, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: aotiserve
  labels:
    app.kubernetes.io/name: aotiserve
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: aotiserve
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: aotiserve
      annotations:
        prometheus.io/path: /metrics
        prometheus.io/port: "8002"
        prometheus.io/scrape: "true"
    spec:
      automountServiceAccountToken: false
      # The shutdown delay, the drain timeout, and time to exit.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aotiserve
          image: "aotiserve:0.3.0"
          args:
            - serve
            - /models
            - --grpc-port=8001
            - --metrics-port=8002
            - --health-port=8003
            - --shutdown-delay=20s
            - --drain-timeout=30s
            - --max-connection-age=10s
            - --watch
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
            - {name: health, containerPort: 8003} # Always plain, since probes cannot speak TLS.
          # The ports open before models load, so a slow load needs no long start-up probe.
          startupProbe:
            grpc: {port: 8003, service: liveness}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            grpc: {port: 8003, service: liveness}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 8003}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            limits:
              nvidia.com/gpu: 1
            requests:
              cpu: "2"
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: unpacked, mountPath: /var/cache/aotiserve}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
        - name: unpacked # Needs room for a copy of every package, and two during its reload.
          emptyDir: {}
