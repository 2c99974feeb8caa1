{{/* Short enough for the longest suffix to fit 63 characters. */}}
{{- define "toolfleet.name" -}}
{{- $name := ternary .Release.Name (printf "%s-toolfleet" .Release.Name) (contains "toolfleet" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{/* Each of these takes a list: the root, then a component. */}}
{{- define "toolfleet.selector" -}}
app.kubernetes.io/name: toolfleet
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* A third item adds labels. */}}
{{- define "toolfleet.metadata" -}}
{{- $root := first . -}}
{{- $labels := include "toolfleet.selector" . | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $_ := set $labels "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") -}}
name: {{ include "toolfleet.name" $root }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge $labels (ternary (last .) dict (eq (len .) 3)) | toYaml | nindent 2 }}
{{- end }}

{{/* The workers' series, as the ServiceMonitor labels them. */}}
{{- define "toolfleet.series" -}}
namespace="{{ .Release.Namespace }}", job="{{ include "toolfleet.name" . }}-workers"
{{- end }}

{{/*
The groups of workers, as JSON: for each component, the values that it is rendered with. Those of a pool are the
release's, with the pool's own laid over them.
*/}}
{{- define "toolfleet.groups" -}}
{{- $groups := ternary (dict "workers" .Values) dict .Values.workers.enabled -}}
{{- range $pool := .Values.pools -}}
  {{- $component := printf "pool-%s" .name -}}
  {{- if hasKey $groups $component }}{{ fail (printf "pools has %s twice" .name) }}{{ end -}}
  {{- if gt (len (printf "%s-%s" (include "toolfleet.name" $) $component)) 63 -}}
    {{- fail (printf "the pool %s would have a name of over 63 characters; shorten it, or set fullnameOverride" .name) -}}
  {{- end -}}
  {{- $values := deepCopy $.Values -}}
  {{- /* Not env and envFrom, which hold the credentials of the default pool's tools. */ -}}
  {{- $own := omit $values.workers "env" "envFrom" -}}
  {{- range $key, $value := omit $pool "name" -}}
    {{- if has $key (list "settings" "secrets" "keda") -}}
      {{- range $name, $one := $value }}{{ $_ := set (get $values $key) $name $one }}{{ end -}}
    {{- else if has $key (list "image" "app" "serviceAccountName" "nodeSelector" "tolerations") -}}
      {{- $_ := set $values $key $value -}}
    {{- else -}}
      {{- $_ := set $own $key $value -}}
    {{- end -}}
  {{- end -}}
  {{- $_ := set $values "workers" $own -}}
  {{- $_ := set $values $component $own -}}
  {{- $_ := set $values "pool" (dict "name" .name "build" (printf "%s %s" $values.image $values.app | sha256sum | trunc 12)) -}}
  {{- $_ := set $groups $component $values -}}
{{- end -}}
{{- if not $groups }}{{ fail "workers.enabled is false, and there are no pools" }}{{ end -}}
{{- toJson $groups -}}
{{- end }}

{{/* Takes the root and a number of pods. A worker with no partition would do nothing. */}}
{{- define "toolfleet.fitting" -}}
{{- $values := (first .).Values -}}
{{- $processes := $values.settings.processes | default 1 | int -}}
{{- if gt (mul (last .) $processes) (int $values.topics.partitions) -}}
{{- fail (printf "%d pods of %d processes are more workers than the %d of topics.partitions" (int (last .)) $processes (int $values.topics.partitions)) -}}
{{- end -}}
{{- int (last .) -}}
{{- end }}
