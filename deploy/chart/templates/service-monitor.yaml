{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "aotiserve.name" . }}
  labels:
    {{- include "aotiserve.labels" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "aotiserve.label" . | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: 15s}
{{- end }}
