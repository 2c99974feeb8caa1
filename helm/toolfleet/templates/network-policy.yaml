{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $peers := dict }}
{{- range include "toolfleet.groups" . | fromJson | keys }}{{ $_ := set $peers . $policy.metricsFrom }}{{ end }}
{{- if .Values.topics.create }}{{ $_ := set $peers "topics" list }}{{ end }}
{{- if .Values.console.enabled }}{{ $_ := set $peers "console" $policy.consoleFrom }}{{ end }}
{{- if .Values.mcp.enabled }}{{ $_ := set $peers "mcp" $policy.mcpFrom }}{{ end }}
{{- /* The gateway's metrics are on the port that it serves. */}}
{{- if .Values.gateway.enabled }}{{ $_ := set $peers "gateway" (concat $policy.gatewayFrom $policy.metricsFrom) }}{{ end }}
{{- if and .Values.serviceMonitor.enabled (not $policy.metricsFrom) }}
{{- fail "the network policy would keep Prometheus out; name it in networkPolicy.metricsFrom" }}
{{- end }}
{{- range $component, $from := $peers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "toolfleet.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "toolfleet.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- /* A rule with an empty `from` would let everybody in. */}}
  {{- with $from }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: http}]
  {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
