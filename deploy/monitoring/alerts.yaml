# Alerting rules for Prometheus. Name this file under rule_files in prometheus.yml.
groups:
  - name: cellproxy
    rules:
      # Every other alert needs a proxy that answers, so all of them are silent then.
      - alert: CellproxyDown
        expr: absent(cellproxy_clients)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No cellproxy answers Prometheus.
          description: Every proxy is down, or none is scraped. Clients get no decisions, and gateways that fail open limit nothing.

      - alert: CellproxyRedisOutage
        expr: cellproxy_breaker_state > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write to Redis at {{ $labels.node }}, or cannot open new connections to it."
          description: Limiter calls get what --on-outage says. The proxy's log names the cause.

      - alert: CellproxyFallingBack
        expr: sum by (instance) (rate(cellproxy_decisions_total{source="fallback"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The outage policy is answering calls on {{ $labels.instance }}."
          description: Limits are not shared between proxies until Redis answers in time again.

      - alert: CellproxyErrors
        expr: |
          sum by (instance) (rate(cellproxy_decisions_total{outcome="error"}[5m]))
            / sum by (instance) (rate(cellproxy_decisions_total[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of limiter calls fail on {{ $labels.instance }}."
          description: Errors whose source is "none" are a client's own, such as bad arguments. Those from "redis" are refusals or outages.

      - alert: CellproxySlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(cellproxy_decision_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The slowest 1% of decisions on {{ $labels.instance }} take over {{ $value | humanizeDuration }}."
          description: Look at the CPU of Redis and of the proxy, and at Redis's SLOWLOG.

      - alert: CellproxyClosingClients
        expr: rate(cellproxy_clients_closed_total{reason=~"max_clients|buffered_replies|panic"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is closing clients: {{ $labels.reason }}."
          description: See --max-clients and --max-buffered-mb. A panic is a bug, and its stack is in the log.

      - alert: CellproxyRulesNotReloaded
        expr: cellproxy_rules_stale == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused its changed rules, and still enforces the old ones."
          description: It would not start with these files. Run cellproxy check on them to see the file and line.

      - alert: CellproxyOverridesStale
        expr: cellproxy_overrides_age_seconds > 5
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has not been able to read overrides and bans for {{ $value | humanizeDuration }}."
          description: It applies those that it last read, and misses any since. Its log names the cause, such as an outage or a missing right.

      - alert: CellproxySnapshotFailing
        expr: cellproxy_snapshot_stale == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot save its snapshot."
          description: Limits still work, but a restart would forget every call since the last save. The proxy's log names the cause, such as a full disk.
