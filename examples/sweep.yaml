# reprise run examples/sweep.yaml --dry-run
datasets: [tasks]
policies:
  - oracle
  - name: recorded
    policy: samples:actions.jsonl
  # Each model has its own address and sampling settings:
  # - name: small
  #   policy: openai:qwen3-4b
  #   base_url: http://localhost:8000/v1
  #   temperature: 0.6
settings:
  timeout: 2m
  max_steps: [1, 10]
