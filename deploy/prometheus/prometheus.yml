# For deploy/compose. Elsewhere, give the workers the job name "reprise", which the alerts expect.
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: reprise
    dns_sd_configs:
      - {names: [worker], type: A, port: 9464}
