# Prometheus rules, for a scrape job named rtagate. docs/runbook.md says what to do for each alert.
groups:
  - name: rtagate
    rules:
      - record: medium:rtagate_requests:rate5m
        expr: sum by (medium) (rate(rtagate_requests_total[5m]))
      - record: medium:rtagate_late:ratio5m
        expr: sum by (medium) (rate(rtagate_deadline_misses_total[5m])) / medium:rtagate_requests:rate5m

      - alert: LateAnswers
        expr: medium:rtagate_late:ratio5m > 0.01
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "Over 1% of answers to {{ $labels.medium }} are late, which fails Tencent's admission test" }
      - alert: ThrottleLevel
        expr: medium:rtagate_late:ratio5m > 0.02
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Over 2% of answers to {{ $labels.medium }} are late, at which Tencent throttles" }
      - alert: SlowAnswers
        expr: histogram_quantile(0.99, sum by (medium, le) (rate(rtagate_request_duration_seconds_bucket[5m]))) > 0.016
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The p99 for {{ $labels.medium }} is over Tencent's advice of 16 ms" }
      - alert: Fallbacks
        expr: >-
          sum by (medium, reason) (rate(rtagate_no_bids_total{reason=~"stale|lookup_failed|overload|undecodable|wrong_signature|wrong_token"}[5m]))
          / on (medium) group_left medium:rtagate_requests:rate5m > 0.01
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Over 1% of requests from {{ $labels.medium }} get the fallback {{ $labels.reason }}" }
      - alert: BidRateOutOfBand
        expr: >-
          abs(sum by (medium) (rate(rtagate_bids_total{medium=~"bytedance.*"}[1d]))
          / sum by (medium) (rate(rtagate_requests_total[1d])) - 0.5) > 0.4
        for: 6h
        labels: { severity: warning }
        annotations: { summary: "The bid rate for {{ $labels.medium }} is under 10% or over 90%, for which ByteDance removes accounts" }
      - alert: TrafficStopped
        expr: medium:rtagate_requests:rate5m == 0 and medium:rtagate_requests:rate5m offset 30m > 10
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.medium }} has stopped asking" }

      - alert: GatewayDown
        expr: up{job="rtagate"} == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer" }
      - alert: StoreDown
        expr: rtagate_store_up == 0 or rtagate_mirror_lag_seconds > 30
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} cannot follow the store, and stops bidding at --max-staleness" }
      - alert: StoreRollback
        expr: increase(rtagate_store_rollbacks_total[10m]) > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} has found lost writes: {{ $labels.data }}" }
      - alert: DamagedSpool
        expr: rtagate_spool_damaged_bytes_total > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} has skipped a corrupt frame of a spool" }
      - alert: AudienceUnusable
        expr: min by (audience) (rtagate_audience_usable) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Audience {{ $labels.audience }} stops its strategies" }
      - alert: EventsRefused
        expr: rtagate_spool_writable == 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} cannot store events" }
      - alert: SpendBehind
        expr: rtagate_billing_lag_seconds > 30
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Budgets on {{ $labels.instance }} go by old figures" }
      - alert: TaskFailing
        expr: rtagate_task_up == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot {{ $labels.task }}" }
      - alert: ConfigTrouble
        expr: rtagate_config_valid == 0 or rtagate_certificate_valid == 0 or rtagate_fleet_configs > 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} has an invalid config or certificate, or sees differing configs" }
