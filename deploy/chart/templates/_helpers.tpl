{{/* No two releases share a name. */}}
{{- define "aotiserve.name" -}}
aotiserve{{ if ne .Release.Name "aotiserve" }}-{{ .Release.Name }}{{ end }}
{{- end }}

{{/*
A selector cannot change, and that of deploy/kubernetes.yaml is this label alone. So releases differ
in its value: a second label would not keep their pods out of that selector.
*/}}
{{- define "aotiserve.label" -}}
app.kubernetes.io/name: {{ include "aotiserve.name" . }}
{{- end }}

{{/* Takes the root and the user's labels, among which the release's own wins. */}}
{{- define "aotiserve.labels" -}}
{{ merge (include "aotiserve.label" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{/* All that is served, each after a space. */}}
{{- define "aotiserve.paths" -}}
{{ range .Values.models }} {{ . }}{{ end }}
{{- range (fromYaml .Values.manifest).models }} {{ .path }} {{ .python }}{{ end }}
{{- end }}

{{/* These three are empty for no. `helm upgrade --reuse-values` from 0.2.0 gives no newer value. */}}
{{- define "aotiserve.usesHub" -}}
{{ if contains " hf:" (include "aotiserve.paths" .) }}true{{ end }}
{{- end }}

{{- define "aotiserve.hasModelVolume" -}}
{{ if or .Values.modelVolume (not (include "aotiserve.usesHub" .)) (contains "/models" (print .Values.models .Values.manifest)) }}true{{ end }}
{{- end }}

{{- /* The server opens that port for `hf:` on its command line. */}}
{{- define "aotiserve.hasHttp" -}}
{{ if or (.Values.http).enabled (contains "hf:" (print .Values.models)) }}true{{ end }}
{{- end }}

{{/* The user's variables come last, so they win. */}}
{{- define "aotiserve.env" -}}
{{- if include "aotiserve.usesHub" . }}
- {name: HOME, value: /var/cache/hub}
{{- end }}
{{- with (.Values.hub).tokenSecretName }}
- name: HF_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ toJson . }}, key: token}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The image sets the host. The ports are flags so that a manifest cannot move them. */}}
{{- define "aotiserve.args" -}}
- serve
{{- if .Values.manifest }}
- /etc/aotiserve/manifest/manifest.yaml
{{- else if not .Values.models }}
- /models
{{- end }}
{{- range .Values.models }}
- {{ toJson . }}
{{- end }}
- --grpc-port=8001
- --metrics-port=8002
- --health-port=8003
{{- if include "aotiserve.hasHttp" . }}
- --http-port=8000
{{- end }}
- --shutdown-delay={{ int .Values.shutdownDelaySeconds }}s
- --drain-timeout={{ int .Values.drainTimeoutSeconds }}s
{{- with int .Values.maxConnectionAgeSeconds }}
- --max-connection-age={{ . }}s
{{- end }}
{{- if .Values.watch }}
- --watch
{{- end }}
{{- if .Values.tls.secretName }}
- --tls-certificate=/etc/aotiserve/tls/tls.crt
- --tls-key=/etc/aotiserve/tls/tls.key
{{- end }}
{{- if .Values.tls.clientCASecretName }}
{{- $_ := required "tls.clientCASecretName needs tls.secretName" .Values.tls.secretName }}
- --tls-client-ca=/etc/aotiserve/client-ca/ca.crt
{{- end }}
{{- if .Values.apiKeySecretName }}
- --api-key-file=/etc/aotiserve/api-keys/keys
{{- end }}
{{- range .Values.extraArgs }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "aotiserve.podAnnotations" -}}
{{- $ours := dict }}
{{- /* With a ServiceMonitor as well, each pod could be counted twice. */}}
{{- if not .Values.serviceMonitor.enabled }}
{{- $ours = dict "prometheus.io/scrape" "true" "prometheus.io/port" "8002" "prometheus.io/path" "/metrics" }}
{{- end }}
{{- /* Pods are replaced for just the part of the manifest that they would not reload. */}}
{{- with .Values.manifest }}
{{- $fixed := ternary (toJson (fromYaml .).server) (print . ($.Values.stepFiles | default "")) $.Values.watch }}
{{- $_ := set $ours "checksum/manifest" (sha256sum $fixed) }}
{{- end }}
{{- mergeOverwrite $ours (.Values.podAnnotations | default dict) | toYaml }}
{{- end }}
