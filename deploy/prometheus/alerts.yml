groups:
  - name: reprise
    rules:
      - alert: RepriseNoWorkers
        expr: absent(reprise_worker_ready == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker takes work.
      - alert: RepriseWorkerDown
        expr: up{job="reprise"} == 0 or reprise_worker_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes no work; see its log."
      - alert: RepriseErrors
        expr: sum(rate(reprise_episodes_total{verdict="error"}[10m])) / sum(rate(reprise_episodes_total[10m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of episodes end in error.
      - alert: RepriseWorkerFaults
        expr: increase(reprise_faults_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps having {{ $labels.kind }} faults."
      - alert: RepriseSlowRestores
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(reprise_restore_seconds_bucket[10m]))) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Restores on {{ $labels.instance }} take over 2 s."
      - alert: RepriseLongQueue
        expr: histogram_quantile(0.5, sum by (le) (rate(reprise_queue_wait_seconds_bucket[30m]))) > 900
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Most work waits over 15 minutes for a worker.
      - alert: RepriseDeniedEgress
        expr: sum(rate(reprise_egress_denied_total[10m])) > 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Sandboxes keep trying hosts that they may not reach; see the events table.
