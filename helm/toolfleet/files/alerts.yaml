# A Prometheus rule file for workers scraped as the job "toolfleet". The chart puts its own selector in that place.
# A threshold is the number that ends an expression. docs/runbook.md has a section for each alert.
groups:
  - name: toolfleet
    rules:
      - alert: ToolfleetNoWorkers
        expr: absent(toolfleet_kafka_up{job="toolfleet"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker reports, so calls may be going unanswered.

      # Long enough for a pool to start from zero.
      - alert: ToolfleetPoolDown
        expr: >-
          max by (namespace, job, pool) (toolfleet_pool_backlog_calls{job="toolfleet"}) > 0
          and max by (namespace, job, pool) (toolfleet_pool_workers{job="toolfleet"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The pool {{ $labels.pool }} has no worker. Calls that wait for it: {{ $value }}."

      - alert: ToolfleetKafkaDown
        expr: count by (namespace, job) (toolfleet_kafka_up{job="toolfleet"} == 0) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Workers that cannot reach Kafka: {{ $value }}."

      - alert: ToolfleetRedisDown
        expr: count by (namespace, job) (toolfleet_redis_up{job="toolfleet"} == 0) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Workers that cannot reach Redis: {{ $value }}. Their effectful calls wait."

      - alert: ToolfleetLedgerLost
        expr: max by (namespace, job) (increase(toolfleet_ledger_losses_total{job="toolfleet"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Redis lost data, so the ledger had to be repaired.

      - alert: ToolfleetLedgerRepairing
        expr: >-
          max by (namespace, job) (toolfleet_ledger_repair_entries_left{job="toolfleet"})
          and max by (namespace, job) (toolfleet_ledger_repairing{job="toolfleet"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Effectful calls wait for a repair of the ledger. Audit entries left: {{ $value }}."

      - alert: ToolfleetReplicaMissing
        expr: max by (namespace, job) (toolfleet_ledger_replicas_missing{job="toolfleet"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Redis replicas that claims go on without: {{ $value }}."

      # With hundreds of calls held, the backlog may be more of those.
      - alert: ToolfleetStalled
        expr: >-
          sum by (namespace, job) (toolfleet_backlog_calls{job="toolfleet"}) > 0
          unless sum by (namespace, job) (rate(toolfleet_queue_wait_seconds_count{job="toolfleet"}[5m])) != 0
          unless sum by (namespace, job) (rate(toolfleet_priority_wait_seconds_count{job="toolfleet"}[5m])) != 0
          unless sum by (namespace, job) (toolfleet_calls_held{job="toolfleet"}) >= 250
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "None of {{ $value }} waiting calls is starting."

      - alert: ToolfleetSlowToStart
        expr: >-
          histogram_quantile(0.95,
          sum by (namespace, job, le) (rate(toolfleet_queue_wait_seconds_bucket{job="toolfleet"}[5m]))) > 10
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "One call in twenty waits over {{ $value | humanizeDuration }} to start."

      # A caller's mistakes and the policy's refusals are not failures of the tool. One a minute is too few to judge.
      - alert: ToolfleetToolFailing
        expr: >-
          (sum by (namespace, job, tool)
          (rate(toolfleet_calls_total{job="toolfleet", outcome=~"failed|timeout|outcome_unknown"}[5m])) > 1 / 60)
          / sum by (namespace, job, tool) (rate(toolfleet_calls_total{job="toolfleet"}[5m])) > 0.25
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.tool }} fail."

      - alert: ToolfleetBacklog
        expr: sum by (namespace, job) (toolfleet_backlog_calls{job="toolfleet"}) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} calls wait to start."

      # Every worker reports the whole fleet's figure for these two, hence max.
      - alert: ToolfleetUnknownOutcomes
        expr: max by (namespace, job) (toolfleet_unresolved_calls{job="toolfleet"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls that may or may not have taken effect: {{ $value }}."

      - alert: ToolfleetApprovalsWaiting
        expr: max by (namespace, job) (toolfleet_oldest_pending_approval_seconds{job="toolfleet"}) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A call has waited {{ $value | humanizeDuration }} for approval."

      - alert: ToolfleetToolHeld
        expr: sum by (namespace, job, tool, reason) (toolfleet_calls_held{job="toolfleet"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.tool }} are held, with the reason {{ $labels.reason }}."

      - alert: ToolfleetDeadLetters
        expr: sum by (namespace, job, reason) (increase(toolfleet_dead_letters_total{job="toolfleet"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "There are new dead letters with the reason {{ $labels.reason }}."

      # Longer than a rollout takes, in which an old worker may meet the entries of a new one.
      - alert: ToolfleetUnreadableEntries
        expr: sum by (namespace, job) (increase(toolfleet_unreadable_entries_total{job="toolfleet"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers cannot read some ledger entries, so those calls wait.

      - alert: ToolfleetStoreFailing
        expr: >-
          sum by (namespace, job, outcome)
          (increase(toolfleet_store_operations_total{job="toolfleet", outcome=~"unavailable|damaged"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Operations on the store keep ending as {{ $labels.outcome }}."

      - alert: ToolfleetCallRunningLong
        expr: max by (namespace, job, pod, instance) (toolfleet_oldest_running_call_seconds{job="toolfleet"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A call has run for {{ $value | humanizeDuration }} on {{ $labels.instance }}."

      - alert: ToolfleetHandlersStuck
        expr: sum by (namespace, job, pod, instance) (toolfleet_handlers_stuck{job="toolfleet"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Handlers that outlive their timeout on {{ $labels.instance }}: {{ $value }}."

      - alert: ToolfleetLoopBlocked
        expr: >-
          max by (namespace, job, pod, instance) (avg_over_time(toolfleet_loop_lag_seconds{job="toolfleet"}[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The event loop on {{ $labels.instance }} runs {{ $value | humanizeDuration }} late."

      - alert: ToolfleetWorkerDown
        expr: up{job="toolfleet"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} does not answer scrapes."

      - alert: ToolfleetWorkerRestarting
        expr: max by (namespace, job, pod, instance) (changes(process_start_time_seconds{job="toolfleet"}[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "A worker at {{ $labels.instance }} has restarted {{ $value }} times in half an hour."

      # Longer than a rollout takes.
      - alert: ToolfleetRebalancing
        expr: max by (namespace, job) (increase(toolfleet_rebalances_total{job="toolfleet"}[10m])) > 5
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Partitions keep moving between workers.

      - alert: ToolfleetPolicyInvalid
        expr: min by (namespace, job) (toolfleet_policy_valid{job="toolfleet"}) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The policy file is unusable. An older one is in force, and new workers cannot start.
