name: mini-swe-agent
version: 2.4.6
pypi: mini-swe-agent=={{version}}
command: ["{{files}}/bin/python3", "{{home}}/start.py"]
stdin: "{{prompt}}"
proxy_variables: false
env:
  MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT: "1"
config:
  # mini takes its task only as an argument, which Linux limits to 128 KiB, and gives commands its whole environment.
  start.py: |
    import os
    import sys

    read_at_start = {
        "MSWEA_GLOBAL_CONFIG_DIR": "{{home}}/mini",
        "MSWEA_SILENT_STARTUP": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    os.environ.update(read_at_start, MSWEA_CONFIGURED="true")
    import litellm
    from minisweagent.run.mini import DEFAULT_CONFIG_FILE, app

    for name in read_at_start:
        os.environ.pop(name, None)
    task = sys.stdin.buffer.read().decode(errors="replace")
    app(["--config", str(DEFAULT_CONFIG_FILE), "--config", "{{home}}/settings.yaml", "--task", task])
  settings.yaml: |
    agent:
      agent_class: default # It never asks the user.
      cost_limit: 0
    model:
      model_name: "openai/{{model}}"
      cost_tracking: ignore_errors
      model_kwargs:
        api_base: "{{url}}/v1"
        api_key: "{{key}}"
        max_retries: 0
        timeout: 2147483 # A socket's goes no higher than this, which is 24 days.
