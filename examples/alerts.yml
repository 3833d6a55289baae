# Prometheus alert rules for a job named "mayfly". Credentials last minutes, so none waits long.
groups:
  - name: mayfly
    rules:
      - alert: MayflyDown
        expr: (sum(mayfly_serving) or vector(0)) == 0
        for: 30s
        labels: {severity: page}
        annotations: {summary: "No replica can issue, and agents stop as their credentials expire."}
      - alert: MayflyReplicaDown
        expr: up{job="mayfly"} == 0 or mayfly_serving == 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} is not serving."}
      - alert: MayflyCannotSignEverything
        expr: mayfly_ready == 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Some destinations get no credential. Run mayfly status."}
      - alert: MayflyTampered
        expr: mayfly_problems{reason=~"LEDGER_BROKEN|STORE_BEHIND|ROOT_UNSAFE"} > 0
        labels: {severity: page}
        annotations: {summary: "{{ $labels.reason }}: the ledger or a root cannot be trusted."}
      - alert: MayflyNeedsAttention
        expr: max by (reason) (mayfly_problems) > 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.reason }}: mayfly status gives the remedy."}
      - alert: MayflyFailingCalls
        expr: sum(rate(mayfly_calls_total{reason=~".*_UNAVAILABLE|INTERNAL|OVERLOADED|CALLER_LEFT", method!~"Follow|WatchSession"}[5m])) > 0.01 * sum(rate(mayfly_calls_total[5m]))
        for: 2m
        labels: {severity: page}
        annotations: {summary: "More than 1% of calls fail through no fault of their own."}
      - alert: MayflySlowCommits
        expr: histogram_quantile(0.99, sum by (le) (rate(mayfly_commit_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "The database is slow, and every credential waits for it."}
      - alert: MayflyShedsConnections
        expr: rate(mayfly_connections_shed_total[5m]) > 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Connections are being evicted. Look for a flood; if there is none, add a replica."}
      - alert: MayflyRefusalsSurge
        expr: sum(rate(mayfly_calls_total{method="Issue", reason=~"NOT_GRANTED|PARAM_REFUSED|OUT_OF_ORDER"}[5m])) > 1
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "An agent may be compromised. Run mayfly audit list --outcome refused."}
