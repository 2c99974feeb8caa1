# Values that turn on every part of the chart.
image: shop:1
imagePullSecrets: [{name: pull}]
app: examples.shop:tools
settings:
  kafka: kafka:9092
  max_open_bytes: 64000000
  drain_seconds: 60.5
  allow_eviction: false
  webhook_url: http://127.0.0.1:1/$(HOME)
secrets:
  redis: {name: servers, key: redis-url}
  webhook_secret_file: {name: hooks, key: signing-key}
policy:
  text: |
    [[rules]]
    name = "no refunds"
    tool = "refund"
    action = "block"
    reason = "the chart's policy says {{ no }}"
podLabels: {team: agents}
podAnnotations: {example.com/owner: agents}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: agents, operator: Exists}]
env: [{name: TZ, value: UTC}]
volumes: [{name: scratch, emptyDir: {}}]
volumeMounts: [{name: scratch, mountPath: /scratch}]
workers:
  env: [{name: SHOP_REGION, value: eu}]
  envFrom: [{secretRef: {name: tools}}]
topics: {partitions: 4, replication: 1, replies: [web]}
console: {enabled: true, tokensSecret: tokens, allowHosts: [console.example.com]}
mcp: {enabled: true, tokensSecret: tokens, allowHosts: [mcp.example.com]}
gateway: {enabled: true, tokensSecret: tokens, allowHosts: [tools.example.com]}
serviceMonitor: {enabled: true, labels: {release: monitoring}}
alerts: {enabled: true, labels: {release: monitoring}, runbookUrl: "https://example.com/runbook.md"}
dashboard: {enabled: true, annotations: {grafana_folder: Agents}}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  mcpFrom: [{podSelector: {}}]
  gatewayFrom: [{podSelector: {}}]
  egress: [{ports: [{port: 9092}, {port: 6379}]}]
keda: {enabled: true, prometheusUrl: "http://prometheus:9090", authentication: prometheus, authModes: bearer}
