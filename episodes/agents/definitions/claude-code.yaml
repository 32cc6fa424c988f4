name: claude-code
version: 2.1.358
npm: "@anthropic-ai/claude-code-linux-{{arch}}@{{version}}"
programs:
  claude: node_modules/@anthropic-ai/claude-code-linux-{{arch}}/claude
command:
  - "{{files}}/bin/claude"
  - --print
  - --output-format=stream-json
  - --verbose
  - --permission-mode=bypassPermissions
  - --model={{model}}
  - --mcp-config={{home}}/mcp.json
stdin: "{{prompt}}"
env:
  CLAUDE_CONFIG_DIR: "{{home}}/claude"
  IS_SANDBOX: "1"
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_ATTRIBUTION_HEADER: "0"
  CLAUDE_CODE_MAX_RETRIES: "0"
config:
  mcp.json: "{{mcp_json}}"
