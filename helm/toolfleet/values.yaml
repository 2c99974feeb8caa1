# docs/deploying.md explains these. Kafka and Redis are yours to provide.

# Required: your image, built FROM the Dockerfile, as name:tag or name@digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The toolbox in that image, as module:attribute. With "", the workers only forward calls to the pools.
app: app:tools

# Settings by their names in docs/settings.md. `kafka` and `redis` are required, here or under `secrets`.
settings: {}

# Settings that come from existing Secrets, each as {name, key}. A setting that ends in _file gets a mounted file,
# and any other a variable.
secrets: {}

# The policy file: its text, or an existing ConfigMap with the key policy.toml. Workers follow changes as they run.
policy:
  text: ""
  existingConfigMap: ""

# For every pod.
fullnameOverride: ""
serviceAccountName: ""
automountServiceAccountToken: false
podLabels: {}
podAnnotations: {}
# Such as the credentials of settings.store, unless the service account has them.
env: []
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []
priorityClassName: ""
# By default 256Mi. With settings.store, files pass through /tmp, so each process adds 16 times max_file_bytes.
tmpSizeLimit: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

# The default pool.
workers:
  # False for a release that only adds pools to the namespace of another.
  enabled: true
  # Ignored when KEDA scales them.
  replicas: 2
  # For the whole pod. Each of settings.processes can use one core.
  resources:
    requests: {cpu: "1", memory: 512Mi}
    limits: {memory: 1Gi}
  # For workers alone, such as your tools' credentials.
  env: []
  envFrom: []
  affinity: {}
  # How long importing the app may take.
  startupSeconds: 300
  disruptionBudget:
    enabled: true
    maxUnavailable: 1

# Further pools, as in docs/pools.md. Each has a name, and may have its own image, app, serviceAccountName, nodeSelector,
# tolerations, settings, secrets, keda, replicas, resources, env, envFrom, affinity and startupSeconds.
# It inherits the rest, but not workers.env and workers.envFrom.
pools: []

topics:
  # Run `toolfleet topics create` before each install and upgrade.
  create: true
  # Also the most worker processes that the chart allows, so set it even if you create the topics yourself.
  partitions: 12
  # 0 is as many as there are brokers, up to 3.
  replication: 0
  # Further reply topics: NS.replies.NAME.
  replies: []
  # Kafka credentials that may create topics, in place of the workers' own.
  settings: {}
  secrets: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 256Mi}

console:
  enabled: false
  replicas: 1
  # Required: an existing Secret with the key tokens.toml.
  tokensSecret: ""
  # The host names that browsers use. With none, any.
  allowHosts: []
  settings: {}
  secrets: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

# One pod, since its tickets and sessions are in memory.
mcp:
  enabled: false
  # Required: an existing Secret with the key tokens.toml.
  tokensSecret: ""
  allowHosts: []
  settings: {}
  secrets: {}
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}

# For callers that speak only HTTP.
gateway:
  enabled: false
  replicas: 2
  # Required: an existing Secret with the key tokens.toml.
  tokensSecret: ""
  allowHosts: []
  settings: {}
  secrets: {}
  resources:
    requests: {cpu: 250m, memory: 192Mi}
    limits: {memory: 768Mi}

# For the Prometheus Operator. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s

alerts:
  enabled: false
  labels: {}
  # Where your copy of docs/runbook.md is. Each alert links to its section.
  runbookUrl: ""
  # By an alert's name: enabled, threshold, for, and labels such as severity.
  overrides: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

networkPolicy:
  enabled: false
  # The peers that may connect. An empty list is nobody.
  metricsFrom: []
  consoleFrom: []
  mcpFrom: []
  # Those in metricsFrom may connect to the gateway too.
  gatewayFrom: []
  # Egress rules for Kafka, Redis, the store and whatever your tools call. DNS is added. With none, egress is not limited.
  egress: []

keda:
  enabled: false
  # Required: a Prometheus that scrapes the workers.
  prometheusUrl: ""
  # The name of a TriggerAuthentication and its modes, such as bearer, if that Prometheus needs them.
  authentication: ""
  authModes: ""
  # With workers.enabled false: the labels of the default pool's metrics, such as namespace="a", job="b-workers".
  defaultPoolSeries: ""
  # At least 1: only workers report the backlog. A pool's own may be 0.
  minReplicas: 2
  # 0 is as many as the partitions allow.
  maxReplicas: 0
  backlogPerPod: 500
  # Each change of size is a rebalance, so pods leave one at a time, this far apart.
  scaleDownSeconds: 300
