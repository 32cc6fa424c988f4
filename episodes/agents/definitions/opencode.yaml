name: opencode
version: 1.19.6
npm:
  - opencode-linux-{{arch}}@{{version}}
  # opencode downloads ripgrep unless it finds one on its PATH.
  - "@vscode/ripgrep-linux-{{arch}}@1.18.0"
programs:
  opencode: node_modules/opencode-linux-{{arch}}/bin/opencode
  rg: node_modules/@vscode/ripgrep-linux-{{arch}}/bin/rg
command: PATH="$PATH:{{files}}/bin" exec {{files}}/bin/opencode run --format json
stdin: "{{prompt}}"
env:
  OPENCODE_CONFIG: "{{home}}/opencode.json"
  OPENCODE_DISABLE_AUTOUPDATE: "1"
  OPENCODE_DISABLE_MODELS_FETCH: "1"
  XDG_CACHE_HOME: "{{home}}/cache"
  XDG_CONFIG_HOME: "{{home}}/config"
  XDG_DATA_HOME: "{{home}}/data"
  XDG_STATE_HOME: "{{home}}/state"
config:
  opencode.json: |
    {
      "model": "reprise/{{model}}",
      "permission": "allow",
      "provider": {
        "reprise": {
          "npm": "@ai-sdk/openai-compatible",
          "options": {"baseURL": "{{url}}/v1", "apiKey": "{{key}}"},
          "models": {"{{model}}": {}}
        }
      },
      "mcp": {{mcp_opencode}}
    }
