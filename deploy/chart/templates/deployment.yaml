{{- $name := include "aotiserve.name" . }}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- with int .Values.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .)) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels:
    {{- include "aotiserve.label" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "aotiserve.label" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- toYaml .Values.rollingUpdate | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "aotiserve.labels" (list . .Values.podLabels) | nindent 8 }}
      annotations:
        {{- include "aotiserve.podAnnotations" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # The shutdown delay, the drain timeout, and time to exit.
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelaySeconds .Values.drainTimeoutSeconds 10 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- if (.Values.hub).cacheVolume }}
        fsGroup: 65532 # So that the server can write to its cache.
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      {{- range $key := list "initContainers" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "runtimeClassName" "serviceAccountName" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: aotiserve
          image: {{ toJson .Values.image }}
          args:
            {{- include "aotiserve.args" . | nindent 12 }}
          {{- with include "aotiserve.env" . | trim }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
            - {name: health, containerPort: 8003} # Always plain, since probes cannot speak TLS.
            {{- if include "aotiserve.hasHttp" . }}
            - {name: http, containerPort: 8000}
            {{- end }}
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
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- if include "aotiserve.hasModelVolume" . }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            - {name: unpacked, mountPath: /var/cache/aotiserve}
            {{- if include "aotiserve.usesHub" . }}
            - {name: hub, mountPath: /var/cache/hub}
            {{- end }}
            {{- /* Whole folders: a file mounted by subPath is never updated. */}}
            {{- if .Values.manifest }}
            - {name: manifest, mountPath: /etc/aotiserve/manifest, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/aotiserve/tls, readOnly: true}
            {{- end }}
            {{- if .Values.tls.clientCASecretName }}
            - {name: client-ca, mountPath: /etc/aotiserve/client-ca, readOnly: true}
            {{- end }}
            {{- if .Values.apiKeySecretName }}
            - {name: api-keys, mountPath: /etc/aotiserve/api-keys, readOnly: true}
            {{- end }}
      volumes:
        {{- if include "aotiserve.hasModelVolume" . }}
        - name: models
          {{- /* As a default in values.yaml, Helm would merge the claim with the user's source. */}}
          {{- with .Values.modelVolume }}
          {{- toYaml . | nindent 10 }}
          {{- else }}
          persistentVolumeClaim: {claimName: models, readOnly: true}
          {{- end }}
        {{- end }}
        - name: unpacked # Needs room for a copy of every package, and two during its reload.
          emptyDir: {}
        {{- if include "aotiserve.usesHub" . }}
        - name: hub
          {{- (.Values.hub).cacheVolume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        {{- end }}
        {{- with .Values.apiKeySecretName }}
        - name: api-keys
          secret: {secretName: {{ toJson . }}}
        {{- end }}
        {{- if .Values.manifest }}
        - name: manifest
          configMap: {name: {{ $name }}-manifest}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ toJson . }}}
        {{- end }}
        {{- with .Values.tls.clientCASecretName }}
        - name: client-ca
          secret:
            secretName: {{ toJson . }}
            items: [{key: ca.crt, path: ca.crt}] # The Secret may hold the CA's key too.
        {{- end }}
