{{- range $component, $values := include "toolfleet.groups" . | fromJson }}
{{- with dict "Values" $values "Release" $.Release "Chart" $.Chart }}
{{- if .Values.keda.enabled }}
{{- $keda := .Values.keda }}
{{- $most := $keda.maxReplicas | default (div .Values.topics.partitions (.Values.settings.processes | default 1)) }}
{{- $least := include "toolfleet.fitting" (list . $keda.minReplicas) }}
{{- if gt (int $least) (int $most) }}{{ fail "keda.minReplicas is above keda.maxReplicas" }}{{ end }}
{{- $query := printf "sum(toolfleet_backlog_calls{%s})" (include "toolfleet.series" .) }}
{{- with .Values.pool }}
  {{- /* The default pool's workers measure it, since it may have none of its own. */}}
  {{- $default := $keda.defaultPoolSeries | default (ternary (include "toolfleet.series" $) "" $.Values.workers.enabled) }}
  {{- $default = required "set keda.defaultPoolSeries to the labels of the default pool's metrics" $default }}
  {{- $ours := printf `%s, pool="%s"` $default .name }}
  {{- $busy := printf "(max(toolfleet_pool_running_calls{%s}) + sum(rate(toolfleet_forwarded_calls_total{%s}[2m]))) > bool 0" $ours $ours }}
  {{- /* A new image must run once, to put its tools in the catalog. */}}
  {{- $new := printf `absent(toolfleet_pool_info{%s, build="%s"}) and on () toolfleet_kafka_up{%s}` $ours .build $default }}
  {{- $query = printf "sum((max(toolfleet_pool_backlog_calls{%s}) + (%s)) or (%s))" $ours $busy $new }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "toolfleet.metadata" (list . $component) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "toolfleet.name" . }}-{{ $component }}
  minReplicaCount: {{ $least }}
  maxReplicaCount: {{ include "toolfleet.fitting" (list . $most) }}
  {{- if eq (int $least) 0 }}
  cooldownPeriod: {{ $keda.scaleDownSeconds }}
  {{- end }}
  advanced:
    horizontalPodAutoscalerConfig:
      name: {{ include "toolfleet.name" . }}-{{ $component }}
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ $keda.scaleDownSeconds }}
          policies:
            - {type: Pods, value: 1, periodSeconds: {{ $keda.scaleDownSeconds }}}
  triggers:
    # Not the Kafka scaler: it reads committed offsets, which one slow call holds back.
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "set keda.prometheusUrl to a Prometheus that scrapes the workers" $keda.prometheusUrl | quote }}
        query: {{ quote $query }}
        threshold: {{ toJson $keda.backlogPerPod | quote }}
        # No data is a fault, not an empty backlog.
        ignoreNullValues: "false"
        {{- with $keda.authModes }}
        authModes: {{ quote . }}
        {{- end }}
      {{- with $keda.authentication }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
