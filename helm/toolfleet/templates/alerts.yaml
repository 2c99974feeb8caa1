{{- if .Values.alerts.enabled }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- $unused := deepCopy .Values.alerts.overrides }}
{{- $every := include "toolfleet.series" . }}
{{- if .Values.pools }}
  {{- $components := include "toolfleet.groups" . | fromJson | keys | sortAlpha | join "|" }}
  {{- $every = printf `namespace="%s", job=~"%s-(%s)"` .Release.Namespace (include "toolfleet.name" .) $components }}
{{- end }}
{{- range $rule := $group.rules }}
  {{- $override := get $.Values.alerts.overrides .alert | default dict }}
  {{- $_ := unset $unused .alert }}
  {{- /* These are about the whole fleet, so only the default pool raises them. */}}
  {{- $once := regexMatch `absent\(|toolfleet_(pool_|unresolved|oldest_pending|ledger_losses|ledger_repair)` .expr }}
  {{- $expr := .expr | trim | replace `job="toolfleet"` (ternary (include "toolfleet.series" $) $every $once) }}
  {{- if hasKey $override "threshold" }}
    {{- if not (regexMatch `> [0-9.]+$` $expr) }}{{ fail (printf "%s has no threshold" .alert) }}{{ end }}
    {{- $expr = regexReplaceAll `> [0-9.]+$` $expr (printf "> %s" (toJson $override.threshold)) }}
  {{- end }}
  {{- $_ := mergeOverwrite $rule (pick $override "for" "labels") (dict "expr" $expr) }}
  {{- with $.Values.alerts.runbookUrl }}
    {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
  {{- end }}
  {{- if and (dig "enabled" true $override) (or $.Values.workers.enabled (not $once)) }}{{ $rules = append $rules $rule }}{{ end }}
{{- end }}
{{- range $name, $_ := $unused }}{{ fail (printf "alerts.overrides: there is no alert named %s" $name) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "toolfleet.metadata" (list . "alerts" .Values.alerts.labels) | nindent 2 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
