name: opencode
version: 1.19.6
npm:
  - opencode-linux-{{arch}}@{{version}}
  # opencode downloads ripgrep unless it finds one on its PATH.
  - "@vscode/ripgrep-linux-{{arch}}@1.18.0"
programs:
  opencode: node_modules/opencode-linux-{{arch}}/bin/opencode
  rg: node_modules/@vscode/ripgrep-linux-{{arch}}/bin/rg
# opencode has no setting for its folders but the standard variables. The plug-in below gives commands their old values.
# A task's .opencode folder is ignored, since opencode would install npm packages into it.
command: |
  for name in XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME TMPDIR; do
    eval "export REPRISE_OLD_$name=\"\$$name\""
  done
  export XDG_CONFIG_HOME={{home}}/config XDG_DATA_HOME={{home}}/data XDG_STATE_HOME={{home}}/state
  export XDG_CACHE_HOME={{home}}/cache TMPDIR={{home}}
  [ ! -d .opencode ] || export OPENCODE_DISABLE_PROJECT_CONFIG=1
  PATH="$PATH:{{files}}/bin" exec {{files}}/bin/opencode run --format=json --title=task
stdin: "{{prompt}}"
proxy_variables: false
env:
  OPENCODE_DISABLE_MODELS_FETCH: "1"
  OPENCODE_DISABLE_DEFAULT_PLUGINS: "1"
config:
  config/opencode/opencode.json: |
    {
      "model": "reprise/{{model}}",
      "small_model": "reprise/{{model}}",
      "enabled_providers": ["reprise"],
      "provider": {
        "reprise": {
          "npm": "@ai-sdk/openai-compatible",
          "options": {"baseURL": "{{url}}/v1", "apiKey": "{{key}}", "timeout": false, "headerTimeout": false, "chunkTimeout": 2147483647},
          "models": {"{{model}}": {"modalities": {"input": ["text", "image"], "output": ["text"]}}}
        }
      },
      "mcp": {{mcp_opencode}},
      "permission": {
        "read": "allow", "external_directory": "allow", "doom_loop": "allow",
        "question": "deny", "webfetch": "deny", "websearch": "deny"
      },
      "autoupdate": false,
      "share": "disabled",
      "snapshot": false,
      "formatter": false,
      "lsp": false
    }
  config/opencode/plugins/reprise.js: |
    import { rmSync } from "node:fs";

    export const Reprise = async ({ worktree }) => {
      // opencode has just noted the project's id in the task's repository.
      try {
        rmSync(`${worktree}/.git/opencode`);
      } catch {}
      // Its folders are settled by now, and MCP servers and commands inherit this environment.
      const hidden = {};
      for (const [name, value] of Object.entries(process.env)) {
        if (name.startsWith("REPRISE_OLD_")) {
          const original = name.replace("REPRISE_OLD_", "");
          delete process.env[name];
          if (value) process.env[original] = value;
          else delete process.env[original];
        } else if (name.startsWith("OPENCODE_DISABLE_")) {
          hidden[name] = undefined;
        }
      }
      return { "shell.env": async (_, output) => void Object.assign(output.env, hidden) };
    };
  # With these two, opencode takes its plug-in library for installed, and does not ask npm for it.
  config/opencode/node_modules/.keep: ""
  config/opencode/package-lock.json: |
    {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
