package agents

import (
	"slices"
	"strings"
	"testing"
)

func TestClaudeCodeHidesEverySettingFromCommands(t *testing.T) {
	definition, err := Load("claude-code")
	if err != nil {
		t.Fatal(err)
	}
	unset := strings.Fields(definition.Config["before-command.sh"])
	for name := range definition.Env {
		if !slices.Contains(unset, name) {
			t.Errorf("before-command.sh does not unset %s", name)
		}
	}
}
