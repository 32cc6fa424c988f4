rule_files: [alerts.yml]
tests:
  # A worker is well for half an hour, and then has every trouble at once.
  - interval: 1m
    input_series:
      - {series: 'reprise_worker_ready{instance="a"}', values: 1+0x30 0+0x90}
      - {series: 'reprise_episodes_total{verdict="pass"}', values: 0+100x120}
      - {series: 'reprise_episodes_total{verdict="error"}', values: 0+1x30 30+20x90}
      - {series: 'reprise_faults_total{instance="a",kind="store"}', values: 0+0x20 9+0x9 10+3x90}
      - {series: 'reprise_restore_seconds_bucket{instance="a",le="0.128"}', values: 0+100x30 3000+0x90}
      - {series: 'reprise_restore_seconds_bucket{instance="a",le="4.096"}', values: 0+100x121}
      - {series: 'reprise_restore_seconds_bucket{instance="a",le="+Inf"}', values: 0+100x121}
      - {series: 'reprise_queue_wait_seconds_bucket{le="8.192"}', values: 0+10x30 300+0x90}
      - {series: 'reprise_queue_wait_seconds_bucket{le="2097.152"}', values: 0+10x121}
      - {series: 'reprise_queue_wait_seconds_bucket{le="+Inf"}', values: 0+10x121}
      - {series: reprise_egress_denied_total, values: 0+5x30 150+600x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="RepriseNoWorkers"}', value: 1}
          - {labels: '{alertname="RepriseWorkerDown"}', value: 1}
          - {labels: '{alertname="RepriseErrors"}', value: 1}
          - {labels: '{alertname="RepriseWorkerFaults"}', value: 1}
          - {labels: '{alertname="RepriseSlowRestores"}', value: 1}
          - {labels: '{alertname="RepriseLongQueue"}', value: 1}
          - {labels: '{alertname="RepriseDeniedEgress"}', value: 1}

  # One of two workers is gone.
  - interval: 1m
    input_series:
      - {series: 'reprise_worker_ready{instance="a"}', values: 1+0x20}
      - {series: 'up{job="reprise",instance="b"}', values: 0+0x20}
    alert_rule_test:
      - {alertname: RepriseNoWorkers, eval_time: 15m}
      - alertname: RepriseWorkerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: reprise, instance: b}
            exp_annotations: {summary: b takes no work; see its log.}
