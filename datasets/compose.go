package datasets

import (
	"cmp"
	"errors"

	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/datasets/internal/composefile"
)

// What a Compose file's ${CPUS} and ${MEMORY} are where task.toml is silent.
const composeCPUs, composeMemory = 1, 2 << 30

// readCompose returns the Compose project in one of a task's folders, or nil if there is none. image is the
// prebuilt one for the main service, if any. The error may be an *UnsupportedError.
func readCompose(task *Task, folder, image string) (*compose.Project, error) {
	a := task.Interactive
	if !exists(a.Dir, folder, composefile.Name) {
		return nil, nil
	}
	env := map[string]string{}
	for name, value := range a.Build.Env {
		if match := HostVariable.FindStringSubmatch(value); match == nil {
			env[name] = value
		} else if match[2] != "" {
			env[name] = match[2][len(":-"):]
		}
	}
	project, err := composefile.Load(composefile.Task{
		Dir: a.Dir, Folder: folder, Image: image, Env: env, CPUs: cmp.Or(a.CPUs, composeCPUs), Memory: cmp.Or(a.Memory, composeMemory),
	})
	if need, ok := errors.AsType[composefile.Unsupported](err); ok {
		return nil, &UnsupportedError{Task: task.ID, Need: string(need)}
	}
	return project, err
}
