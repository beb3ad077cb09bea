# The first deploy/kubernetes.yaml. Clusters hold it, so the current one must apply over it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: aotiserve
  labels: &labels
    app.kubernetes.io/name: aotiserve
spec:
  replicas: 1
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
        prometheus.io/path: /metrics
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aotiserve
          image: aotiserve:0.1.0
          args: [serve, /models, --grpc-port=8001, --metrics-port=8002]
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The port opens before models load, so a slow load needs no long start-up probe.
          startupProbe:
            grpc: {port: 8001, service: liveness}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            grpc: {port: 8001, service: liveness}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 8001}
            periodSeconds: 2
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {nvidia.com/gpu: 1}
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
        - name: unpacked # Needs room for a copy of every package.
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: aotiserve
spec:
  selector:
    app.kubernetes.io/name: aotiserve
  ports:
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: metrics, port: 8002, targetPort: metrics}
