datasets:
  - name: sql
    path: rows.jsonl
    image: env
    toolset: tools.py
    grader: grade.py
    memory: 256MiB
    timeout: 10s
    max_steps: 10
