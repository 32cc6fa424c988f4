package datasets

import (
	"maps"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// harborTimeout is Harbor's default for a build and for a verifier.
const harborTimeout = 10 * time.Minute

// agent checks the configuration's values and fills in Harbor's defaults.
func (c *config) agent() (*Interactive, error) {
	env := &c.Environment
	baseline := c.baseline("environment", env)
	a := &Interactive{
		Image:       env.Image,
		Workdir:     env.Workdir,
		CPUs:        int(math.Ceil(c.bounded("environment.cpus", env.CPUs, 4096))),
		Memory:      c.size("environment.memory", env.MemoryMB, env.Memory),
		Disk:        c.size("environment.storage", env.StorageMB, env.Storage),
		Healthcheck: c.healthcheck("environment.healthcheck.", env.Healthcheck),
		Build:       Phase{Timeout: c.seconds("environment.build_timeout_sec", env.BuildTimeout, harborTimeout), Env: env.Env, Hosts: baseline.Hosts},
		Act:         c.phase("agent", c.Agent, 0, baseline),
		SolutionEnv: map[string]string{"DEBIAN_FRONTEND": "noninteractive"},
		MCPServers:  c.mcpServers(),
		Separate:    c.separate(),
		Artifacts:   c.artifacts(),
		Exclusions:  c.exclusions(),
		Collect:     c.collect(),
	}
	maps.Copy(a.SolutionEnv, c.Solution.Env)
	verifyEnv := c.Verifier.Env
	if own := c.Verifier.Environment; own != nil {
		baseline, verifyEnv = c.baseline("verifier.environment", own), map[string]string{}
		maps.Copy(verifyEnv, own.Env)
		maps.Copy(verifyEnv, c.Verifier.Env)
	}
	a.Verify = c.phase("verifier", c.Verifier.phaseConfig, harborTimeout, baseline)
	a.Verify.Env = verifyEnv
	switch mode := c.Verifier.Mode; {
	case mode != "" && mode != "shared" && mode != "separate":
		c.fail("verifier.environment_mode", `must be "shared" or "separate", not %q`, mode)
	case mode == "shared" && a.Separate:
		c.fail("verifier.environment_mode", `cannot be "shared" beside [verifier.environment]`)
	}
	c.additions(a)
	return a, c.err
}

// phase reads [agent] or [verifier]. Where that says nothing of the network, its environment's wish stands.
func (c *config) phase(table string, p phaseConfig, timeout time.Duration, baseline Phase) Phase {
	return Phase{
		Timeout: c.seconds(table+".timeout_sec", p.Timeout, timeout), User: c.user(table+".user", p.User),
		Hosts: c.hosts(table, p.networkConfig, baseline.Hosts), Unstated: baseline.Unstated && p.NetworkMode == "",
	}
}

func (c *config) user(key string, value any) string {
	switch user := value.(type) {
	case nil:
	case string:
		return user
	case int64:
		return strconv.FormatInt(user, 10)
	default:
		c.fail(key, "must be a name or a uid")
	}
	return ""
}

// baseline is an environment's wish for the network. Harbor reads silence as "public"; we read it as no wish.
func (c *config) baseline(table string, env *environmentConfig) Phase {
	var older []string
	if env.AllowInternet != nil && *env.AllowInternet {
		older = []string{"*"}
	}
	return Phase{Hosts: c.hosts(table, env.networkConfig, older), Unstated: env.AllowInternet == nil && env.NetworkMode == ""}
}

var hostPattern = regexp.MustCompile(`^(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)*$`)

func (c *config) hosts(table string, n networkConfig, inherited []string) []string {
	if n.NetworkMode != "allowlist" && len(n.AllowedHosts) > 0 {
		c.fail(table+".allowed_hosts", `needs network_mode = "allowlist"`)
	}
	var hosts []string
	switch n.NetworkMode {
	case "":
		return slices.Clone(inherited)
	case "public":
		return []string{"*"}
	case "no-network":
	case "allowlist":
		for _, host := range n.AllowedHosts {
			host = strings.TrimRight(strings.ToLower(strings.TrimSpace(host)), ".")
			_, notAddress := netip.ParseAddr(host)
			_, notRange := netip.ParsePrefix(host)
			if !hostPattern.MatchString(host) && notAddress != nil && notRange != nil {
				c.fail(table+".allowed_hosts", "holds %q, which is not a host name, an address or a range", host)
			}
			hosts = append(hosts, host)
		}
	default:
		c.fail(table+".network_mode", `must be "public", "no-network" or "allowlist", not %q`, n.NetworkMode)
	}
	return hosts
}

func (c *config) bounded(key string, value, most float64) float64 {
	if math.IsNaN(value) || value < 0 || value > most {
		c.fail(key, "must be from 0 to %.0f, not %v", most, value)
		return 0
	}
	return value
}

func (c *config) seconds(key string, value *float64, otherwise time.Duration) time.Duration {
	if value == nil {
		return otherwise
	}
	return time.Duration(c.bounded(key, *value, 1e9) * float64(time.Second))
}

// size returns in bytes what is given as KEY_mb, or in the older way as KEY = "2G".
func (c *config) size(key string, megabytes float64, older any) int64 {
	if older != nil {
		text, _ := older.(string)
		size, err := units.RAMInBytes(strings.Join(strings.Fields(text), " "))
		// Without a unit the number would be read as bytes, where megabytes are more likely meant.
		if err != nil || !strings.ContainsAny(text, "KMGTkmgt") {
			c.fail(key, `must be a size such as "2G" or "512M", not %v`, older)
		}
		number := float64(size / units.MiB)
		if megabytes != 0 && megabytes != number {
			c.fail(key, "disagrees with %s_mb; keep one", key)
		}
		megabytes = number
	}
	return int64(c.bounded(key+"_mb", megabytes, 1<<30)) << 20
}

// healthcheck reads the table whose keys start with the given prefix.
func (c *config) healthcheck(table string, h *healthcheckConfig) *Healthcheck {
	if h == nil {
		return nil
	}
	if h.Command == "" {
		c.fail(table+"command", "is missing")
	}
	check := &Healthcheck{
		Command:     h.Command,
		Interval:    c.seconds(table+"interval_sec", h.Interval, 5*time.Second),
		Timeout:     c.seconds(table+"timeout_sec", h.Timeout, 30*time.Second),
		StartPeriod: c.seconds(table+"start_period_sec", h.StartPeriod, 0),
		Retries:     3,
	}
	if h.Retries != nil {
		check.Retries = int(c.bounded(table+"retries", float64(*h.Retries), 1e6))
	}
	return check
}

func (c *config) artifacts() []string {
	var paths []string
	for _, artifact := range c.Artifacts {
		if serviceOf(artifact) != "" {
			continue
		} else if table, ok := artifact.(map[string]any); ok {
			artifact = table["source"]
		}
		path, _ := artifact.(string)
		if path == "" || hasDotDot(path) {
			c.fail("artifacts", `must hold paths, or tables with a source, that have no ".."`)
		}
		paths = append(paths, path)
	}
	return paths
}

func (c *config) collect() (hooks []Hook) {
	const table = "verifier.collect."
	for _, hook := range c.Verifier.Collect {
		if hook.Command == "" {
			c.fail(table+"command", "is missing")
		}
		if hook.Service == "main" {
			hook.Service = ""
		}
		hooks = append(hooks, Hook{Command: hook.Command, Service: hook.Service, User: c.user(table+"user", hook.User), Timeout: c.seconds(table+"timeout_sec", hook.Timeout, time.Minute)})
	}
	slices.SortStableFunc(hooks, func(a, b Hook) int { return min(len(a.Service), 1) - min(len(b.Service), 1) }) // Harbor runs main's first.
	return hooks
}

func hasDotDot(path string) bool { return slices.Contains(strings.Split(path, "/"), "..") }

// additions reads [metadata.reprise].
func (c *config) additions(a *Interactive) {
	table, ok := c.Metadata["reprise"].(map[string]any)
	if !ok && c.Metadata["reprise"] != nil {
		c.fail(additionsTable, "must be a table")
	}
	lists := map[string]*[]string{"setup": &a.Setup, "start": &a.Start, "locked": &a.Locked, "trusts": &a.Trusts, "approve": &a.Approve}
	texts := map[string]*string{"workspace": &a.Workspace, "rubric": &a.Rubric}
	for _, name := range slices.Sorted(maps.Keys(table)) {
		switch key := dotted(additionsTable, name); {
		case lists[name] != nil:
			*lists[name] = c.stringList(key, table[name])
		case texts[name] != nil:
			if *texts[name], ok = table[name].(string); !ok {
				c.fail(key, "must be a string")
			}
		default:
			c.fail(key, "is unknown; the keys are setup, start, workspace, locked, trusts, approve and rubric")
		}
	}
	if slices.ContainsFunc(a.Trusts, hasDotDot) {
		c.fail(additionsTable+".trusts", `must hold paths that have no ".."`)
	}
	for _, pattern := range a.Approve {
		if _, err := regexp.Compile(pattern); err != nil {
			c.fail(additionsTable+".approve", "must hold regular expressions: %v", err)
		}
	}
}

// stringList reads a list of strings; one string stands for a list of one.
func (c *config) stringList(key string, value any) []string {
	items, ok := value.([]any)
	if !ok {
		items = []any{value}
	}
	var list []string
	for _, item := range items {
		text, _ := item.(string)
		if text == "" {
			c.fail(key, "must be a list of strings, none of them empty")
		}
		list = append(list, text)
	}
	return list
}
