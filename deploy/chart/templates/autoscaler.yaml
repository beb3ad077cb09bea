{{- if .Values.autoscaling.enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "aotiserve.name" . }}
  labels:
    {{- include "aotiserve.label" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "aotiserve.name" . }}}
  minReplicas: {{ int .Values.autoscaling.minReplicas }}
  maxReplicas: {{ int .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: aotiserve_mean_queue_seconds}
        target:
          type: AverageValue
          averageValue: {{ int .Values.autoscaling.targetQueueMilliseconds }}m
  # Queue time is far from proportional to load, so the size that it implies would overshoot.
  behavior:
    scaleUp:
      policies: [{type: Percent, value: 50, periodSeconds: 120}]
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
{{- end }}
