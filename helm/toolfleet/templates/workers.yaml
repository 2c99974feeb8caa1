{{- range $component, $values := include "toolfleet.groups" . | fromJson }}
{{- with dict "Values" $values "Release" $.Release "Chart" $.Chart }}
{{- $us := list . $component -}}
{{- $selector := include "toolfleet.selector" $us | fromYaml -}}
{{- $variables := dict "http" "0.0.0.0:9464" -}}
{{- with .Values.pool }}{{ $variables = merge $variables (dict "pool" .name "pool_build" .build) }}{{ end -}}
{{- $files := dict -}}
{{- with .Values.policy -}}
  {{- if and .text .existingConfigMap -}}
    {{- fail "policy.text and policy.existingConfigMap are both set; keep one" -}}
  {{- else if or .text .existingConfigMap -}}
    {{- $name := .existingConfigMap | default (printf "%s-policy" (include "toolfleet.name" $)) -}}
    {{- $_ := set $files "policy" (dict "configMap" (dict "name" $name)) -}}
    {{- $_ := set $variables "policy" "/etc/toolfleet/policy/policy.toml" -}}
  {{- end -}}
{{- end -}}
{{- /* After the drain a worker answers what it cut short and commits, for which its supervisor allows 15 seconds. */ -}}
{{- $grace := dig "drain_seconds" 25 .Values.settings | ceil | int | add 20 -}}
{{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" (dict "matchLabels" $selector) -}}
{{- $spec := dict "terminationGracePeriodSeconds" $grace "affinity" .Values.workers.affinity "topologySpreadConstraints" (list $spread) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "toolfleet.metadata" $us | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ include "toolfleet.fitting" (list . .Values.workers.replicas) }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    {{- include "toolfleet.pod" (dict "root" . "component" $component "args" (compact (list "worker" .Values.app)) "port" 9464 "ready" "/readyz" "variables" $variables "files" $files "spec" $spec) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "toolfleet.metadata" $us | nindent 2 }}
spec:
  clusterIP: None
  # A worker that has lost Kafka is not ready, and its metrics are what say so.
  publishNotReadyAddresses: true
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: http, port: 9464, targetPort: http}
{{- if .Values.workers.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "toolfleet.metadata" $us | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.workers.disruptionBudget.maxUnavailable }}
  # Or an outage of Kafka would block every node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
{{- with .Values.policy.text }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "toolfleet.metadata" (list $ "policy") | nindent 2 }}
data:
  policy.toml: {{ toJson . }}
{{- end }}
