apiVersion: v1
kind: Service
metadata:
  name: {{ include "aotiserve.name" . }}
  labels:
    {{- include "aotiserve.label" . | nindent 4 }}
spec:
  {{- if .Values.service.headless }}
  clusterIP: None
  {{- end }}
  {{- if eq (toString .Values.service.sessionAffinity) "ClientIP" }}
  {{- if .Values.service.headless }}
  {{- fail "service.sessionAffinity has no effect on a headless Service; choose one of the two" }}
  {{- end }}
  sessionAffinity: ClientIP
  {{- end }}
  selector:
    {{- include "aotiserve.label" . | nindent 4 }}
  ports:
    - name: grpc
      port: 8001
      targetPort: grpc
      appProtocol: {{ if .Values.tls.secretName }}tls{{ else }}kubernetes.io/h2c{{ end }}
    - {name: metrics, port: 8002, targetPort: metrics}
    {{- if include "aotiserve.hasHttp" . }}
    - name: http
      port: 8000
      targetPort: http
      appProtocol: {{ if .Values.tls.secretName }}https{{ else }}http{{ end }}
    {{- end }}
