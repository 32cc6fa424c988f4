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
  - --model={{model}}
  - "-"
stdin: "{{prompt}}"
env:
  CODEX_HOME: "{{home}}/codex"
config:
  codex/config.toml: |
    model_provider = "reprise"
    check_for_update_on_startup = false
    web_search = "disabled"
    mcp_servers = {{mcp_toml}}

    [model_providers.reprise]
    name = "reprise"
    base_url = "{{url}}/v1"
    env_key = "OPENAI_API_KEY"
    wire_api = "responses"

    [features]
    plugins = false
    apps = false

    [analytics]
    enabled = false
