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

{{/* Takes the root and a number of pods. A worker with no partition would do nothing. */}}
{{- define "toolfleet.fitting" -}}
{{- $values := (first .).Values -}}
{{- $processes := $values.settings.processes | default 1 | int -}}
{{- if gt (mul (last .) $processes) (int $values.topics.partitions) -}}
{{- fail (printf "%d pods of %d processes are more workers than the %d of topics.partitions" (int (last .)) $processes (int $values.topics.partitions)) -}}
{{- end -}}
{{- int (last .) -}}
{{- end }}
