{{- if .Values.topics.create }}
{{- $args := list "topics" "create" (printf "--partitions=%d" (int .Values.topics.partitions)) -}}
{{- with .Values.topics.replication }}{{ $args = append $args (printf "--replication=%d" (int .)) }}{{ end -}}
{{- range .Values.topics.replies }}{{ $args = append $args (printf "--replies=%s" .) }}{{ end -}}
{{- range .Values.pools }}{{ $args = append $args (printf "--pool=%s" .name) }}{{ end -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "toolfleet.metadata" (list . "topics") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 280
  template:
    {{- include "toolfleet.pod" (dict "root" . "component" "topics" "args" $args "without" "^(redis|webhook|store)" "spec" (dict "restartPolicy" "Never")) | nindent 4 }}
{{- end }}
