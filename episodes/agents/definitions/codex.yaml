name: codex
version: 0.177.3
npm: "@openai/codex@{{version}}-linux-{{arch}}"
programs:
  codex: node_modules/@openai/codex/vendor/*/*/codex
command:
  - "{{files}}/bin/codex"
  - exec
  - --json
  - --skip-git-repo-check
  - --dangerously-bypass-approvals-and-sandbox
  - "-"
stdin: "{{prompt}}"
proxy_variables: false
env:
  CODEX_HOME: "{{home}}/codex"
config:
  codex/config.toml: |
    model = "{{model}}"
    model_provider = "reprise"
    mcp_servers = {{mcp_toml}}
    mcp_optional_startup_grace_ms = 0 # Wait for them, so that the first request has their tools.
    allow_login_shell = false # /etc/profile would replace the image's PATH.
    web_search = "disabled"
    check_for_update_on_startup = false
    analytics.enabled = false
    feedback.enabled = false
    tools.experimental_request_user_input.enabled = false
    shell_environment_policy.exclude = ["CODEX_HOME"]

    [features]
    apps = false
    plugins = false
    image_generation = false
    unbounded_connection_retries = false

    [model_providers.reprise]
    name = "Reprise"
    base_url = "{{url}}/v1"
    wire_api = "responses"
    request_max_retries = 0
    stream_max_retries = 0
    stream_idle_timeout_ms = 315360000000 # Ten years.
volatile:
  - 'Chunk ID: [0-9a-f]+|"chunk_id": ?"[0-9a-f]+"'
  - 'Wall time:? [0-9.]+ seconds|"wall_time_seconds": ?[0-9.e-]+'
