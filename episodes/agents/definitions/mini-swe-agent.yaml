name: mini-swe-agent
version: 2.4.6
pypi: mini-swe-agent=={{version}}
command:
  - "{{files}}/bin/mini"
  - --yolo
  - --exit-immediately
  - --model=openai/{{model}}
  - --task={{prompt}}
env:
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  MSWEA_CONFIGURED: "true"
  MSWEA_COST_TRACKING: ignore_errors
  MSWEA_GLOBAL_CONFIG_DIR: "{{home}}/mini"
