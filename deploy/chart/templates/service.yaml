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
  selector:
    {{- include "aotiserve.label" . | nindent 4 }}
  ports:
    - name: grpc
      port: 8001
      targetPort: grpc
      appProtocol: {{ if .Values.tls.secretName }}tls{{ else }}kubernetes.io/h2c{{ end }}
    - {name: metrics, port: 8002, targetPort: metrics}
