{{/*
The pod of every component. Takes a dict: root, component, args, and optionally port, variables, files (volume sources
by name, each mounted under /etc/toolfleet), ready (a path), spec (further fields), and without (a pattern of the
settings that the component has no use for, so that it never holds those secrets).
*/}}
{{- define "toolfleet.pod" -}}
{{- $values := .root.Values -}}
{{- $own := get $values .component -}}
{{- $variables := dict -}}
{{- $files := .files | default dict -}}
{{- $without := .without | default "^$" -}}
{{- range $layer := list $values $own -}}
  {{- range $name, $value := $layer.settings -}}
    {{- if hasKey ($layer.secrets | default dict) $name -}}
      {{- fail (printf "%s is in both settings and secrets; keep one" $name) -}}
    {{- end -}}
    {{- if regexMatch `_(password|secret)=|^redis=.*(//[^/]*:.*@|password=)` (printf "%s=%v" $name $value) -}}
      {{- fail (printf "settings.%s holds a secret, which anybody who can read a pod would see; move it to secrets" $name) -}}
    {{- end -}}
    {{- /* toJson, since a large number would otherwise print as 6.4e+07; $$, since Kubernetes expands $(NAME). */ -}}
    {{- $text := ternary (toString $value) (toJson $value) (kindIs "string" $value) | replace "$" "$$" -}}
    {{- if not (regexMatch $without $name) -}}
      {{- $_ := set $variables $name (dict "value" $text) -}}
    {{- end -}}
  {{- end -}}
  {{- range $name, $secret := $layer.secrets -}}
    {{- if regexMatch $without $name -}}
    {{- else if hasSuffix "_file" $name -}}
      {{- $volume := replace "_" "-" $name -}}
      {{- $items := list (dict "key" $secret.key "path" "value") -}}
      {{- $_ := set $files $volume (dict "secret" (dict "secretName" $secret.name "items" $items "defaultMode" 0440)) -}}
      {{- $_ := set $variables $name (dict "value" (printf "/etc/toolfleet/%s/value" $volume)) -}}
    {{- else -}}
      {{- $_ := set $variables $name (dict "valueFrom" (dict "secretKeyRef" $secret)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $name := list "kafka" "redis" -}}
  {{- if not (or (hasKey $variables $name) (regexMatch $without $name)) -}}
    {{- fail (printf "say where %s is, in settings.%s or secrets.%s" (title $name) $name $name) -}}
  {{- end -}}
{{- end -}}
{{- $tmp := 256 -}}
{{- if hasKey $variables "store" -}}
  {{- $settings := merge (dict) ($own.settings | default dict) $values.settings -}}
  {{- $largest := div (add ($settings.max_file_bytes | default 1000000000 | int64) 1048575) 1048576 -}}
  {{- $tmp = add $tmp (mul 16 $largest ($settings.processes | default 1 | int)) -}}
{{- end -}}
{{- range $name, $value := .variables -}}
  {{- $_ := set $variables $name (dict "value" $value) -}}
{{- end -}}
metadata:
  labels: {{- merge (include "toolfleet.selector" (list .root .component) | fromYaml) $values.podLabels | toYaml | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # A Service named toolfleet-redis would otherwise put TOOLFLEET_REDIS_PORT and the like among our settings.
  enableServiceLinks: false
  automountServiceAccountToken: {{ $values.automountServiceAccountToken }}
  securityContext: {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- range $field := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
  {{- with get $values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with .spec }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  containers:
    - name: {{ .component }}
      image: {{ required "set image to one that holds your tools; see docs/deploying.md" $values.image | quote }}
      imagePullPolicy: {{ $values.imagePullPolicy }}
      command: [toolfleet]
      args: {{ toJson .args }}
      env:
        {{- range $name, $source := $variables }}
        - name: TOOLFLEET_{{ upper $name }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
        {{- with concat $values.env ($own.env | default list) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $own.envFrom }}
      envFrom: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .port }}
      ports:
        - {name: http, containerPort: {{ .port }}}
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: {{ div ($own.startupSeconds | default 120) 2 }}
      # Patient, since a kill can leave running calls with unknown outcomes.
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: {{ .ready | default "/healthz" }}, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
      {{- end }}
      resources: {{- toYaml $own.resources | nindent 8 }}
      securityContext: {{- toYaml $values.securityContext | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      # Whole folders: a file mounted by subPath never changes.
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- range $name, $_ := $files }}
        - {name: {{ $name }}, mountPath: /etc/toolfleet/{{ $name }}, readOnly: true}
        {{- end }}
        {{- with $values.volumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: tmp
      emptyDir: {sizeLimit: {{ $values.tmpSizeLimit | default (printf "%dMi" $tmp) }}}
    {{- range $name, $source := $files }}
    - name: {{ $name }}
      {{- toYaml $source | nindent 6 }}
    {{- end }}
    {{- with $values.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
