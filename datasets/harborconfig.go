package datasets

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/reprise/reprise/internal/textfile"
)

// config is a task.toml of Harbor's schema 1.x. As in Harbor, keys that it does not define are ignored,
// unless checkKeys takes them for a mistake.
type config struct {
	SchemaVersion any               `toml:"schema_version"`
	Version       any               `toml:"version"`
	Metadata      map[string]any    `toml:"metadata"`
	Environment   environmentConfig `toml:"environment"`
	Agent         phaseConfig       `toml:"agent"`
	Verifier      verifierConfig    `toml:"verifier"`
	Solution      struct {
		Env map[string]string `toml:"env"`
	} `toml:"solution"`
	Artifacts []any        `toml:"artifacts"`
	Steps     []stepConfig `toml:"steps"`
	Strategy  string       `toml:"multi_step_reward_strategy"`

	// step is set in the configuration of one step, which forStep makes. table is then the step's dotted
	// key, and taskVerifier the task's own [verifier.environment].
	step         *stepConfig
	table        string
	taskVerifier *environmentConfig

	// path and text place a fault; err is the first one.
	path, text string
	err        error
}

type networkConfig struct {
	NetworkMode  string   `toml:"network_mode"`
	AllowedHosts []string `toml:"allowed_hosts"`
}

type phaseConfig struct {
	networkConfig
	Timeout *float64 `toml:"timeout_sec"`
	User    any      `toml:"user"`
}

type verifierConfig struct {
	phaseConfig
	Env         map[string]string  `toml:"env"`
	Mode        string             `toml:"environment_mode"`
	Environment *environmentConfig `toml:"environment"`
	Collect     []collectConfig    `toml:"collect"`
}

type collectConfig struct {
	Command string   `toml:"command"`
	Service string   `toml:"service"`
	Timeout *float64 `toml:"timeout_sec"`
	User    any      `toml:"user"`
}

type environmentConfig struct {
	networkConfig
	AllowInternet *bool              `toml:"allow_internet"`
	BuildTimeout  *float64           `toml:"build_timeout_sec"`
	Image         string             `toml:"docker_image"`
	OS            string             `toml:"os"`
	CPUs          float64            `toml:"cpus"`
	MemoryMB      float64            `toml:"memory_mb"`
	Memory        any                `toml:"memory"`
	StorageMB     float64            `toml:"storage_mb"`
	Storage       any                `toml:"storage"`
	GPUs          float64            `toml:"gpus"`
	TPU           map[string]any     `toml:"tpu"`
	MCPServers    []MCPServer        `toml:"mcp_servers"`
	Env           map[string]string  `toml:"env"`
	Workdir       string             `toml:"workdir"`
	SkillsDir     string             `toml:"skills_dir"`
	Healthcheck   *healthcheckConfig `toml:"healthcheck"`
}

type healthcheckConfig struct {
	Command     string   `toml:"command"`
	Interval    *float64 `toml:"interval_sec"`
	Timeout     *float64 `toml:"timeout_sec"`
	StartPeriod *float64 `toml:"start_period_sec"`
	Retries     *int     `toml:"retries"`
}

func readConfig(path string, stored bool) (*config, error) {
	text, err := textfile.ReadAll(path)
	if err != nil {
		return nil, err
	}
	if len(text) > 1<<20 {
		return nil, fmt.Errorf("%s: the file is larger than the limit of 1 MiB", path)
	}
	c := &config{path: path, text: string(text)}
	if err := toml.Unmarshal(text, c); err != nil {
		cause := strings.TrimPrefix(err.Error(), "toml: ")
		if at := new(toml.DecodeError); errors.As(err, &at) {
			line, _ := at.Position()
			if found, _, ok := strings.Cut(cause, " into "); ok && len(at.Key()) > 0 {
				cause = strings.Join(at.Key(), ".") + " has the wrong type: " + found
			}
			return nil, fmt.Errorf("%s:%d: %s", path, line, cause)
		}
		return nil, fmt.Errorf("%s: %s", path, cause)
	}
	key, version := "schema_version", c.SchemaVersion
	if version == nil {
		key, version = "version", c.Version
	}
	if major, _, _ := strings.Cut(fmt.Sprint(version), "."); version != nil && major != "0" && major != "1" {
		c.fail(key, "is %v, but this Reprise reads schema 1.x", version)
	}
	var root map[string]any
	if !stored && toml.Unmarshal(text, &root) == nil {
		c.checkKeys(root)
	}
	c.checkSteps()
	return c, c.err
}

// fail records a fault in the value of a dotted key.
func (c *config) fail(key, format string, args ...any) {
	if c.err == nil {
		key = dotted(c.table, key)
		c.err = fmt.Errorf("%s:%d: %s %s", c.path, c.lineOf(key), key, fmt.Sprintf(format, args...))
	}
}

// indexed names one table of a list of tables, counting from 0, for use in a dotted key.
func indexed(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }

// lineOf finds the line that sets a dotted key or a key below it, or else the nearest table that holds it.
func (c *config) lineOf(key string) int {
	best, longest, table := 1, 0, ""
	plain := strings.NewReplacer(" ", "", "\t", "", `"`, "", "'", "")
	list, rest, isIndexed := strings.Cut(plain.Replace(key), "[")
	index, rest, _ := strings.Cut(rest, "]")
	key = list + rest
	// Where the key has an index, only the lines of that table of its list count.
	seen, skipping := -1, false
	for i, line := range strings.Split(c.text, "\n") {
		if isIndexed && strings.HasPrefix(plain.Replace(line), "[["+list+"]]") {
			seen++
			skipping = strconv.Itoa(seen) != index
		}
		if skipping {
			continue
		}
		name, _, _ := strings.Cut(plain.Replace(line), "=")
		if strings.HasPrefix(name, "[") {
			name, _, _ = strings.Cut(strings.TrimLeft(name, "["), "]")
			table = name + "."
		} else if name != "" {
			name = table + name
		}
		if strings.HasPrefix(name+".", key+".") {
			return i + 1
		}
		if len(name) > longest && strings.HasPrefix(key+".", name+".") {
			best, longest = i+1, len(name)
		}
	}
	return best
}

func (c *config) separate() bool {
	return c.Verifier.Mode == "separate" || c.Verifier.Environment != nil
}

// labels returns the scalar values of [metadata].
func (c *config) labels() map[string]string {
	labels := map[string]string{}
	for key, value := range c.Metadata {
		switch value.(type) {
		case []any, map[string]any:
		default:
			labels[key] = fmt.Sprint(value)
		}
	}
	return labels
}
