{{- if .Values.manifest }}
{{- $manifest := fromYaml .Values.manifest }}
{{- with $manifest.Error }}
{{- fail (print "manifest is not a YAML mapping: " .) }}
{{- end }}
{{- if and (kindIs "map" $manifest.server) (not (include "aotiserve.hasHttp" .)) }}
{{- if not (kindIs "invalid" $manifest.server.http_port) }}
{{- fail "manifest: the Service would not have server.http_port; set http.enabled, or remove that key" }}
{{- end }}
{{- end }}
{{- range $manifest.models }}
{{- if and .path (not (isAbs (toString .path))) (not (hasPrefix "hf:" (toString .path))) }}
{{- fail (printf "manifest: the path of model %v must be absolute, or hf:ID; the model volume is at /models" .name) }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "aotiserve.name" . }}-manifest
  labels:
    {{- include "aotiserve.label" . | nindent 4 }}
data:
  manifest.yaml: {{ toJson .Values.manifest }}
  {{- range $name, $text := .Values.stepFiles }}
  {{ toJson $name }}: {{ toJson $text }}
  {{- end }}
{{- else if .Values.stepFiles }}
{{- fail "stepFiles needs a manifest that names the steps" }}
{{- end }}
