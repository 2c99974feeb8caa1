{{- $console := dict "component" "console" "port" 8470 "without" "^webhook" -}}
{{- $mcp := dict "component" "mcp" "port" 8471 "without" "^(redis|webhook)" -}}
{{- /* It serves on while the Service drops it, or a rollout would refuse some connections. */ -}}
{{- $gateway := dict "component" "gateway" "port" 8472 "without" "^(redis|webhook)" "ready" "/readyz" "flags" (list "--stop-delay-seconds=5") -}}
{{- range $server := list $console $mcp $gateway }}
{{- $own := get $.Values .component }}
{{- if $own.enabled }}
{{- $us := list $ .component }}
{{- $secret := required (printf "set %s.tokensSecret to a Secret that holds tokens.toml" .component) $own.tokensSecret }}
{{- $files := dict "tokens" (dict "secret" (dict "secretName" $secret "defaultMode" 0440)) }}
{{- $args := list .component (printf "--listen=0.0.0.0:%d" .port) "--tokens=/etc/toolfleet/tokens/tokens.toml" }}
{{- $args = concat $args (.flags | default list) }}
{{- range $own.allowHosts }}{{ $args = append $args (printf "--allow-host=%s" .) }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "toolfleet.metadata" $us | nindent 2 }}
spec:
  replicas: {{ dig "replicas" 1 $own }}
  selector:
    matchLabels: {{- include "toolfleet.selector" $us | nindent 6 }}
  template:
    {{- include "toolfleet.pod" (set (merge (dict "args" $args "files" $files) $server) "root" $) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "toolfleet.metadata" $us | nindent 2 }}
spec:
  selector: {{- include "toolfleet.selector" $us | nindent 4 }}
  ports:
    - {name: http, port: {{ .port }}, targetPort: http}
{{- end }}
{{- end }}
