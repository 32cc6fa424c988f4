package samples

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/textfile"
)

// readActions checks a row's actions: a list of commands, or for a task with stages an object with a
// list for each stage. The result is nil only if the row has none.
func readActions(row textfile.Fields) ([]Action, error) {
	var byStage textfile.Fields
	if json.Unmarshal(row.Unwrapped("actions"), &byStage) != nil || byStage == nil {
		return actionList(row, "actions")
	}
	byStage.DropNulls() // Parquet gives every row the stages of all.
	all := []Action{}
	for _, stage := range slices.Sorted(maps.Keys(byStage)) {
		commands, err := actionList(byStage, stage)
		if err != nil {
			return nil, fmt.Errorf(`"actions": %w`, err)
		}
		all = append(all, commands...)
	}
	return all, nil
}

// actionsByStage returns nil unless the entry's actions are an object.
func (e entry) actionsByStage() (byStage textfile.Fields) {
	if e.actions && json.Unmarshal(e.text, &byStage) == nil {
		byStage.DropNulls()
	}
	return byStage
}

// actionsFor returns the entry's commands for a task, or for the stage that the task is.
func (e entry) actionsFor(task *datasets.Task) []Action {
	commands := []Action{}
	if byStage := e.actionsByStage(); byStage != nil {
		own, _ := actionList(byStage, task.StageName()) // Read has checked it.
		return append(commands, own...)
	}
	_ = json.Unmarshal(e.text, &commands)
	return commands
}

// stageMismatch says why an entry does not fit a task's stages, or its lack of them.
func (e entry) stageMismatch(task *datasets.Task) string {
	var names []string
	for _, stage := range task.Stages() {
		names = append(names, stage.Name)
	}
	byStage := e.actionsByStage()
	if names == nil && byStage != nil {
		return `has no stages, so its "actions" must be a list`
	} else if names != nil && byStage == nil {
		return `has stages, so its "actions" must be an object with a list for each: ` + strings.Join(names, ", ")
	}
	for _, name := range slices.Sorted(maps.Keys(byStage)) {
		if !slices.Contains(names, name) {
			return fmt.Sprintf("has no stage %q; its stages are %s", name, strings.Join(names, ", "))
		}
	}
	return ""
}
