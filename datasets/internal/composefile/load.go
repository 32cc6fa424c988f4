// Package composefile reads a task's docker-compose.yaml as Harbor has Docker Compose read it. It takes
// nothing from the host's environment, and no file from outside the task's folder.
package composefile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"
	"go.yaml.in/yaml/v3"

	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/internal/textfile"
)

// Name is the only name under which Harbor takes a file for a Compose file.
const Name = "docker-compose.yaml"

const (
	maxSize     = 256 << 10
	maxServices = 16
	// mainImage is the name that Harbor's variable gives to the image that it builds.
	mainImage = "hb__main"
	// hostLogs stands for the folder of the host that Harbor mounts on Main's /logs.
	hostLogs = "/harbor/logs"
)

// Task is what Harbor knows of a task when it runs Compose.
type Task struct {
	// Dir is the task's folder: absolute, and free of links. Folder is the one in it that has the file.
	Dir, Folder string
	// Links count as what they lead to, and so as part of Dir.
	Links taskfiles.Links
	// Image is the prebuilt image for Main, if there is one.
	Image string
	// Env holds the task's own variables.
	Env map[string]string
	// CPUs and Memory, in bytes, are Main's.
	CPUs   int
	Memory int64
}

// Unsupported is the error for a sound file that asks for what no sandbox gives. It completes "the task needs".
type Unsupported string

func (u Unsupported) Error() string { return string(u) }

// reader is the state of one Load.
type reader struct {
	Task
	// name is the file's path from Dir on, and root its first document, for the numbers of lines.
	name string
	root *yaml.Node
}

// Load reads a task's Compose file. Its errors name the file from the task's folder on.
func Load(task Task) (*compose.Project, error) {
	r := &reader{Task: task, name: filepath.Join(task.Folder, Name)}
	text, err := r.readFile(filepath.Join(task.Dir, r.name))
	if err == nil {
		text, err = r.screen(text)
	}
	if err != nil {
		return nil, err
	}
	known, err := r.variables()
	if err != nil {
		return nil, err
	}
	anyUnset := false
	model, err := r.load(text, func(name string) (string, bool) {
		value, ok := known[name]
		anyUnset = anyUnset || !ok
		return value, ok
	})
	if err != nil {
		return nil, err
	}
	project, err := r.project(model)
	if err == nil && anyUnset {
		r.addHostEnv(project, text, known)
	}
	return project, err
}

// addHostEnv finds the values of services' variables that would differ if the host's variables were set.
func (r *reader) addHostEnv(project *compose.Project, text []byte, known map[string]string) {
	marked, err := r.load(text, func(name string) (string, bool) {
		if value, ok := known[name]; ok {
			return value, true
		}
		return compose.HostMark + name + compose.HostMark, true
	}, func(o *loader.Options) { o.SkipValidation = true })
	if err != nil { // A variable stands where only a number or the like can, and so keeps its default.
		return
	}
	add := func(service *compose.Service) {
		for name, value := range marked.Services[service.Name].Environment {
			if value != nil && strings.Contains(*value, compose.HostMark) {
				if service.HostEnv == nil {
					service.HostEnv = map[string]string{}
				}
				service.HostEnv[name] = *value
			}
		}
	}
	add(&project.Main)
	for i := range project.Services {
		add(&project.Services[i])
	}
}

// readFile returns a small text file of the task's.
func (r *reader) readFile(path string) ([]byte, error) {
	name, err := r.inside(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("%s: %w", name, errors.Unwrap(err))
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", name)
	}
	text, err := textfile.ReadAll(path)
	if len(text) > maxSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB", name, maxSize>>10)
	}
	return text, err
}

// inside returns an absolute path, which may be missing, with its links followed and relative to the task's folder.
// The task's Links stay in it.
func (r *reader) inside(path string) (string, error) {
	if name, err := filepath.Rel(r.Dir, path); err == nil && len(r.Links) > 0 {
		if name, isInside := r.Links.Resolve(r.Dir, name); isInside {
			return name, nil
		}
	}
	resolved, rest := filepath.Clean(path), ""
	for {
		if _, err := os.Lstat(resolved); err == nil || resolved == filepath.Dir(resolved) {
			break
		}
		resolved, rest = filepath.Dir(resolved), filepath.Join(filepath.Base(resolved), rest)
	}
	resolved, broken := filepath.EvalSymlinks(resolved)
	relative, err := filepath.Rel(r.Dir, filepath.Join(resolved, rest))
	if broken != nil || err != nil || !filepath.IsLocal(relative) {
		return "", Unsupported(fmt.Sprintf("%s, which is outside its folder (%s)", strings.TrimPrefix(path, r.Dir+"/"), r.name))
	}
	return relative, nil
}

// screen refuses the keys for which the library would open a file by itself, and returns the text with
// "version" renamed, as the library would print a warning about it.
func (r *reader) screen(text []byte) ([]byte, error) {
	lines := strings.Split(string(text), "\n")
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var node yaml.Node
		var plain struct {
			Include  any
			Services map[string]struct {
				Extends   any
				LabelFile any `yaml:"label_file"`
			}
		}
		err := documents.Decode(&node)
		if errors.Is(err, io.EOF) {
			return []byte(strings.Join(lines, "\n")), nil
		}
		if err == nil {
			err = errors.Join(node.Decode(new(any)), node.Decode(&plain))
		}
		if err != nil {
			return nil, r.syntaxError(err)
		}
		if r.root == nil {
			r.root = node.Content[0]
		}
		if plain.Include != nil {
			return nil, r.unsupported("include")
		}
		for _, name := range slices.Sorted(maps.Keys(plain.Services)) {
			switch extends, isTable := plain.Services[name].Extends.(map[string]any); {
			case isTable && extends["file"] != nil:
				return nil, r.unsupported("services", name, "extends", "file")
			case plain.Services[name].LabelFile != nil:
				return nil, r.unsupported("services", name, "label_file")
			}
		}
		if i := keyIndex(node.Content[0], "version"); i >= 0 && node.Content[0].Content[i].Line <= len(lines) {
			line := &lines[node.Content[0].Content[i].Line-1]
			*line = versionKey.ReplaceAllString(*line, "${1}x-version$2")
		}
	}
}

// versionKey matches the obsolete key "version", and what is around it.
var versionKey = regexp.MustCompile(`(^\W*)version(["']?\s*:)`)

// variables returns those that the file may name: the .env file's, the task's and Harbor's, of which the later win.
func (r *reader) variables() (map[string]string, error) {
	known := map[string]string{}
	maps.Copy(known, r.Env)
	maps.Copy(known, map[string]string{
		"CONTEXT_DIR": filepath.Join(r.Dir, r.Folder), "MAIN_IMAGE_NAME": mainImage, "COMPOSE_PROJECT_NAME": "task",
		"CPUS": fmt.Sprint(r.CPUs), "MEMORY": fmt.Sprint(r.Memory>>20, "M"),
	})
	if r.Image != "" {
		known["PREBUILT_IMAGE_NAME"] = r.Image
	}
	for name, folder := range map[string]string{"VERIFIER_LOGS": "/verifier", "AGENT_LOGS": "/agent", "ARTIFACTS": "/artifacts"} {
		known["HOST_"+name+"_PATH"], known["ENV_"+name+"_PATH"] = hostLogs+folder, "/logs"+folder
	}
	path := filepath.Join(r.Dir, r.Folder, ".env")
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return known, nil
	}
	fromFile, err := r.readEnvFile(path, func(name string) (string, bool) {
		value, ok := known[name]
		return value, ok
	})
	maps.Copy(fromFile, known)
	return fromFile, err
}

func (r *reader) readEnvFile(path string, lookUp template.Mapping) (map[string]string, error) {
	text, err := r.readFile(path)
	if err != nil {
		return map[string]string{}, err
	}
	env, err := dotenv.UnmarshalBytesWithLookup(text, dotenv.LookupFn(lookUp))
	if err != nil {
		return map[string]string{}, fmt.Errorf("%s: %w", strings.TrimPrefix(path, r.Dir+"/"), err)
	}
	return env, nil
}

// base is Harbor's own file, which comes before the task's.
func (r *reader) base() map[string]any {
	main := map[string]any{"command": []any{compose.KeepAlive[0], compose.KeepAlive[1], compose.KeepAlive[2]}, "image": mainImage}
	if _, err := os.Stat(filepath.Join(r.Dir, r.Folder, "Dockerfile")); r.Image != "" {
		main["image"] = "${PREBUILT_IMAGE_NAME}"
	} else if err == nil {
		main["build"] = map[string]any{"context": "."}
	}
	return map[string]any{"services": map[string]any{compose.Main: main}}
}

// load returns the library's model of the file, with each service's variables resolved.
func (r *reader) load(text []byte, lookUp template.Mapping, more ...func(*loader.Options)) (model *types.Project, err error) {
	defer func() {
		if cause := recover(); cause != nil { // The library trusts the shape of some values before it has checked them.
			model, err = nil, fmt.Errorf("%s: a value has the wrong type: %v", r.name, cause)
		}
	}()
	details := types.ConfigDetails{
		WorkingDir: filepath.Join(r.Dir, r.Folder), Environment: types.Mapping{},
		ConfigFiles: []types.ConfigFile{{Filename: "Harbor's file", Config: r.base()}, {Filename: r.name, Content: append([]byte{}, text...)}},
	}
	model, err = loader.LoadWithContext(context.Background(), details, append(more, func(o *loader.Options) {
		o.SetProjectName("task", true)
		o.SkipInclude, o.SkipResolveEnvironment, o.Interpolate.LookupValue = true, true, func(name string) (string, bool) { return lookUp(name) }
		o.Interpolate.Substitute = func(text string, mapping template.Mapping) (string, error) {
			return template.SubstituteWithOptions(text, mapping, template.WithoutLogging)
		}
	})...)
	if err != nil {
		return nil, r.modelError(err)
	}
	for name, service := range model.Services {
		env := types.MappingWithEquals{}
		for _, file := range service.EnvFiles {
			fromFile, err := r.readEnvFile(file.Path, lookUp)
			if err != nil && (bool(file.Required) || !errors.Is(err, fs.ErrNotExist)) {
				return nil, err
			}
			env.OverrideBy(types.Mapping(fromFile).ToMappingWithEquals())
		}
		service.Environment = env.OverrideBy(service.Environment.Resolve(lookUp))
		if service.Build != nil {
			service.Build.Args = service.Build.Args.Resolve(lookUp)
		}
		model.Services[name] = service
	}
	return model, nil
}
