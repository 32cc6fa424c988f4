package composefile

import (
	"encoding/json"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/reprise/reprise/datasets/compose"
)

var (
	// honoured are the keys of a service that are carried out, some of them only for some values.
	honoured = strings.Fields(`build image command entrypoint environment env_file user working_dir healthcheck depends_on restart
		stdin_open tty volumes tmpfs secrets configs hostname domainname container_name networks network_mode links extra_hosts
		dns dns_search dns_opt expose ports mem_limit cpus deploy platform profiles cap_add security_opt ulimits scale`)
	// harmless keys concern only Docker's own housekeeping, or a share of the machine.
	harmless = strings.Fields(`annotations attach develop init labels logging pull_policy stop_grace_period stop_signal pre_stop shm_size
		mem_reservation memswap_limit mem_swappiness oom_kill_disable oom_score_adj cpu_count cpu_percent cpu_period cpu_quota
		cpu_shares cpuset pids_limit mac_address`)
	// besideMain are keys that only a service other than Main may have. The policy cannot tell whether such a one has dropped a capability.
	besideMain = []string{"read_only", "cap_drop"}
	// buildKeys are those of a build that are carried out, or harmless.
	buildKeys = strings.Fields(`context dockerfile dockerfile_inline target args labels tags cache_from cache_to no_cache pull network
		platforms provenance sbom shm_size`)
	// usualCapabilities are those that Docker gives anyway, and some that change only how fast a program runs.
	usualCapabilities = strings.Fields(`AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP SETGID
		SETPCAP SETUID SYS_CHROOT SYS_NICE IPC_LOCK`)
)

// otherKey returns the first key that a value of the library's has set, and that is in none of the lists.
func otherKey(value any, lists ...[]string) string {
	var fields map[string]any
	text, _ := json.Marshal(value) // The library's types are made to be marshalled.
	_ = json.Unmarshal(text, &fields)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if fields[key] != nil && !slices.Contains(slices.Concat(lists...), key) {
			return key
		}
	}
	return ""
}

// checkSupport refuses a service that asks for anything that would not be carried out.
func (r *reader) checkSupport(s types.ServiceConfig) error {
	isMain, allowed := s.Name == compose.Main, besideMain
	if isMain {
		allowed = nil
	}
	if len(s.Gpus) > 0 || s.Deploy != nil && s.Deploy.Resources.Reservations != nil && len(s.Deploy.Resources.Reservations.Devices) > 0 {
		return r.needs("a GPU", "services", s.Name)
	}
	if key := otherKey(s, honoured, harmless, allowed); key != "" {
		return r.unsupported("services", s.Name, key)
	}
	if key := otherKey(s.Build, buildKeys); key != "" {
		return r.unsupported("services", s.Name, "build", key)
	}
	for _, name := range s.CapAdd {
		if !slices.Contains(usualCapabilities, strings.TrimPrefix(strings.ToUpper(name), "CAP_")) {
			return r.needs("the capability "+name, "services", s.Name, "cap_add")
		}
	}
	for _, option := range s.SecurityOpt {
		if isMain || !strings.HasPrefix(option, "no-new-privileges") {
			return r.needs("the security option "+option, "services", s.Name, "security_opt")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Ulimits)) {
		if limit := s.Ulimits[name]; isMain && name != "memlock" && (name != "nofile" || max(limit.Single, limit.Soft) < 1024) {
			return r.unsupported("services", s.Name, "ulimits", name)
		}
	}
	platform := strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(s.Platform)
	switch {
	case platform != "" && platform != "linux" && !strings.HasPrefix(platform, "linux/"+runtime.GOARCH):
		return r.needs("the platform "+s.Platform, "services", s.Name, "platform")
	case s.GetScale() != 1:
		return r.needs("other than one replica of a service", "services", s.Name)
	}
	return nil
}
