package modeltest

import (
	"encoding/json"
	"slices"
)

// AgentCommands is Commands for the built-in agents, which it tells apart by their tools.
func AgentCommands(commands ...string) func(Request) Reply {
	return func(r Request) Reply {
		command := "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" // mini-swe-agent ends by this alone.
		if r.Turn < len(commands) {
			command = commands[r.Turn]
		} else if len(r.Tools) > 1 {
			return Reply{Text: "done"}
		}
		for tool, parameter := range map[string]string{"bash": "command", "Bash": "command", "exec_command": "cmd"} {
			if slices.Contains(r.Tools, tool) {
				arguments, _ := json.Marshal(map[string]string{parameter: command})
				return Reply{Reasoning: "This comes next.", Calls: []Call{{Name: tool, Arguments: string(arguments)}}}
			}
		}
		return Reply{Text: "A title"}
	}
}
