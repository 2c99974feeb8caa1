{{- if .Values.keda.enabled }}
{{- $keda := .Values.keda }}
{{- $most := $keda.maxReplicas | default (div .Values.topics.partitions (.Values.settings.processes | default 1)) }}
{{- $least := include "toolfleet.fitting" (list . $keda.minReplicas) }}
{{- if gt (int $least) (int $most) }}{{ fail "keda.minReplicas is above keda.maxReplicas" }}{{ end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "toolfleet.metadata" (list . "workers") | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "toolfleet.name" . }}-workers
  minReplicaCount: {{ $least }}
  maxReplicaCount: {{ include "toolfleet.fitting" (list . $most) }}
  advanced:
    horizontalPodAutoscalerConfig:
      name: {{ include "toolfleet.name" . }}-workers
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
        query: {{ printf "sum(toolfleet_backlog_calls{%s})" (include "toolfleet.series" .) | quote }}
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
