{{- if .Values.serviceMonitor.enabled }}
{{- range concat (include "toolfleet.groups" . | fromJson | keys | sortAlpha) (ternary (list "gateway") list .Values.gateway.enabled) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "toolfleet.metadata" (list $ . $.Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "toolfleet.selector" (list $ .) | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ $.Values.serviceMonitor.interval }}}
{{- end }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "toolfleet.metadata" (list . "dashboard" .Values.dashboard.labels) | nindent 2 }}
  {{- with .Values.dashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  toolfleet.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
