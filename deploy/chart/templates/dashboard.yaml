{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "aotiserve.name" . }}-dashboard
  labels:
    {{- include "aotiserve.labels" (list . .Values.dashboard.labels) | nindent 4 }}
data:
  aotiserve.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
