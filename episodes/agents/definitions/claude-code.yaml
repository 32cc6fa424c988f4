name: claude-code
version: 2.1.358
npm: "@anthropic-ai/claude-code-linux-{{arch}}@{{version}}"
programs:
  claude: node_modules/@anthropic-ai/claude-code-linux-{{arch}}/claude
# Claude Code logs its MCP servers in the cache folder that it starts with. Its children get the task's own back.
command: |
  command -v bash >/dev/null || command -v zsh >/dev/null || { echo "Claude Code needs bash or zsh in the image" >&2; exit 1; }
  settings="{\"env\": {\"XDG_CACHE_HOME\": \"${XDG_CACHE_HOME:-$HOME/.cache}\"}}"
  export -p | grep -E '^(export|declare -x) ANTHROPIC_(API_KEY|BASE_URL)=' >>{{home}}/before-command.sh
  export ANTHROPIC_BASE_URL={{url}} ANTHROPIC_API_KEY={{key}}
  XDG_CACHE_HOME={{home}}/cache exec {{files}}/bin/claude --print --output-format=stream-json --verbose \
    --permission-mode=bypassPermissions --model={{model}} --settings="$settings" --mcp-config={{home}}/mcp.json \
    --disallowed-tools=WebFetch,WebSearch,AskUserQuestion
# Without the space, a prompt that starts with a slash would be one of Claude Code's own commands.
stdin: " {{prompt}}"
proxy_variables: false
env:
  CLAUDE_CONFIG_DIR: "{{home}}/claude"
  CLAUDE_CODE_TMPDIR: "{{home}}/tmp"
  CLAUDE_ENV_FILE: "{{home}}/before-command.sh"
  IS_SANDBOX: "1" # Lets root bypass permissions.
  CLAUDE_CODE_ATTRIBUTION_HEADER: "0"
  ENABLE_TOOL_SEARCH: "false" # A list of tools that grows would split the token ids into sequences.

  # No network.
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"

  # One model for every request.
  ANTHROPIC_DEFAULT_FABLE_MODEL: "{{model}}"
  ANTHROPIC_DEFAULT_OPUS_MODEL: "{{model}}"
  ANTHROPIC_DEFAULT_SONNET_MODEL: "{{model}}"
  ANTHROPIC_DEFAULT_HAIKU_MODEL: "{{model}}"
  CLAUDE_CODE_SUBAGENT_MODEL: "{{model}}"

  # No retries, which are the proxy's to make.
  CLAUDE_CODE_MAX_RETRIES: "0"
  CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK: "1"
  CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK: "1"
  CLAUDE_CODE_DISABLE_REFUSAL_RETRY: "1"

  # No timeouts. JavaScript's timers go no higher than this, which is 24 days.
  API_TIMEOUT_MS: "2147483647"
  API_FORCE_IDLE_TIMEOUT: "0"
  CLAUDE_ENABLE_STREAM_WATCHDOG: "0"
  CLAUDE_ENABLE_BYTE_WATCHDOG: "0"
  CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS: "2147483647"
  CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS: "0"

  # Ten minutes for an MCP server to start, before the first request.
  MCP_TIMEOUT: "600000"
  MCP_CONNECT_TIMEOUT_MS: "600000"
  MCP_CONNECTION_NONBLOCKING: "false"
  CLAUDE_CODE_MCP_STARTUP_WAIT_MS: "600000"
config:
  mcp.json: "{{mcp_json}}"
  # The model's commands do not inherit the settings above. The command adds the task's own values of the first two.
  before-command.sh: |
    unset ANTHROPIC_API_KEY ANTHROPIC_BASE_URL
    unset CLAUDE_CONFIG_DIR CLAUDE_CODE_TMPDIR CLAUDE_ENV_FILE IS_SANDBOX
    unset CLAUDE_CODE_ATTRIBUTION_HEADER ENABLE_TOOL_SEARCH
    unset CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL
    unset ANTHROPIC_DEFAULT_FABLE_MODEL ANTHROPIC_DEFAULT_OPUS_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL
    unset ANTHROPIC_DEFAULT_HAIKU_MODEL CLAUDE_CODE_SUBAGENT_MODEL
    unset CLAUDE_CODE_MAX_RETRIES CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK
    unset CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK CLAUDE_CODE_DISABLE_REFUSAL_RETRY
    unset API_TIMEOUT_MS API_FORCE_IDLE_TIMEOUT CLAUDE_ENABLE_STREAM_WATCHDOG CLAUDE_ENABLE_BYTE_WATCHDOG
    unset CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS
    unset MCP_TIMEOUT MCP_CONNECT_TIMEOUT_MS MCP_CONNECTION_NONBLOCKING CLAUDE_CODE_MCP_STARTUP_WAIT_MS
volatile: 'duration_ms(: |>)[0-9]+'
