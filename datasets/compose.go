package datasets

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"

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
		Dir: a.Dir, Links: a.Links, Folder: folder, Image: image, Env: env, CPUs: cmp.Or(a.CPUs, composeCPUs), Memory: cmp.Or(a.Memory, composeMemory),
	})
	if need, ok := errors.AsType[composefile.Unsupported](err); ok {
		return nil, &UnsupportedError{Task: task.ID, Need: string(need)}
	}
	return project, err
}

// ServiceFile is an artifact that comes from a Compose service beside the main one. Its Path is absolute.
type ServiceFile struct{ Service, Path string }

// serviceOf returns the service that an entry of artifacts names, or "" if that is the main one.
func serviceOf(artifact any) string {
	table, _ := artifact.(map[string]any)
	if table["service"] == nil || table["service"] == compose.Main {
		return ""
	}
	return fmt.Sprint(table["service"])
}

// readServices fills in what a task, or one of its stages, takes from its services, and the verifier's own.
func (c *config) readServices(task *Task) (err error) {
	a := task.Interactive
	var named []string
	a.ServiceFiles = nil
	for _, artifact := range c.Artifacts {
		if service := serviceOf(artifact); service != "" {
			table := artifact.(map[string]any)
			source, _ := table["source"].(string)
			if excluded, _ := table["exclude"].([]any); len(excluded) > 0 {
				return &UnsupportedError{Task: task.ID, Need: fmt.Sprintf("exclude in an artifact of the service %q", service)}
			}
			if !path.IsAbs(source) || hasDotDot(source) || path.Clean(source) == "/" {
				c.fail("artifacts", `must give a service's source as an absolute path below /, with no ".."`)
			}
			a.ServiceFiles, named = append(a.ServiceFiles, ServiceFile{service, path.Clean(source)}), append(named, service)
		}
	}
	for _, hook := range a.Collect {
		named = append(named, hook.Service)
	}
	for _, name := range named {
		if name != "" && (a.Compose == nil || !slices.ContainsFunc(a.Compose.Services, func(s compose.Service) bool { return s.Name == name })) {
			return &UnsupportedError{Task: task.ID, Need: fmt.Sprintf("a service %q that is not in its environment/%s", name, composefile.Name)}
		}
	}
	if c.err == nil && a.Verifier != nil {
		a.Verifier.Compose, err = readCompose(task, path.Join(a.Verifier.Parent, "tests"), a.Verifier.Image)
	}
	return cmp.Or(c.err, err)
}

// definesImage reports whether a folder has a file from which Harbor would build an environment.
func definesImage(folder ...string) bool {
	dir := filepath.Join(folder...)
	return exists(dir, "Dockerfile") || exists(dir, composefile.Name)
}
