datasets:
  - name: support-desk
    path: rows.jsonl
    image: env
    toolset: tools.py
    user: user.py
    grader: grade.py
    memory: 256MiB
    max_steps: 12
