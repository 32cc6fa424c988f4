// Package compose describes the services of a task's docker-compose.yaml, as far as a sandbox runs them.
// All that a sandbox cannot honour has been refused by the time that a Project exists.
package compose

import (
	"net/netip"
	"time"
)

// Main is the name of the service in which the policy acts.
const Main = "main"

// KeepAlive is the command that Harbor gives Main, and so the arguments of its image's ENTRYPOINT.
var KeepAlive = []string{"sh", "-c", "sleep infinity"}

// Project is a Compose file, resolved. It is not changed once it is made. Its JSON names no path of the host.
type Project struct {
	// Dir is the task's folder. All paths in the Services are relative to it, below it, and free of links.
	Dir  string `json:"-"`
	Main Service
	// Services are the others, each after those that it depends on.
	Services []Service
}

// All returns Main and then the other services.
func (p *Project) All() []Service { return append([]Service{p.Main}, p.Services...) }

// Service is one container.
type Service struct {
	Name string
	// Build, if set, makes the service's image, which is otherwise the one that Image names.
	Image string `json:",omitempty"`
	Build *Build `json:",omitempty"`

	// Entrypoint and Command are nil for the image's own.
	Entrypoint, Command []string
	// Env (NAME=value), User, Workdir and Health override the image's.
	Env           []string `json:",omitempty"`
	User, Workdir string   `json:",omitempty"`
	Health        Healthcheck
	// HostEnv holds the values that Env would have if the run granted the host's variables that they
	// name. Each of those is between two HostMarks.
	HostEnv map[string]string `json:",omitempty"`
	// Ports are the TCP ports that the service exposes or publishes.
	Ports []int `json:",omitempty"`
	// Restart is "", "on-failure" or "always".
	Restart string `json:",omitempty"`
	// OpenStdin gives the command an input that never ends. ReadOnly is for the root file system.
	OpenStdin, ReadOnly bool `json:",omitempty"`
	// DependsOn maps a service's name to the Condition that it must meet before this one starts.
	DependsOn map[string]Condition `json:",omitempty"`
	// Mounts are in the order of their targets.
	Mounts []Mount `json:",omitempty"`

	Hostname string `json:",omitempty"`
	// Addresses has one for each of the service's networks. Two services with the same masked prefix share a network.
	Addresses []netip.Prefix `json:",omitempty"`
	// NetworkOf names another service whose interfaces this one has, in place of Addresses.
	NetworkOf string `json:",omitempty"`
	// Hosts are the names that the service can look up, and Resolver is the text of its resolv.conf, if it has its own.
	Hosts    []Host `json:",omitempty"`
	Resolver string `json:",omitempty"`

	// Memory is in bytes. It and CPUs are zero where the file is silent.
	Memory int64 `json:",omitempty"`
	CPUs   int   `json:",omitempty"`
}

// Build says how to build a service's image.
type Build struct {
	// File is the Dockerfile's path. Inline, if set, is its text.
	Context, File, Inline string
	Target                string
	Args                  map[string]string
}

// Healthcheck is Docker's. Test is empty, or starts with "NONE", "CMD" or "CMD-SHELL". Zeros stand for the image's values.
type Healthcheck struct {
	Test                           []string
	Interval, Timeout, StartPeriod time.Duration
	Retries                        int
}

// Condition is a value of depends_on's condition.
type Condition string

// The values of Condition.
const (
	Started   Condition = "service_started"
	Healthy   Condition = "service_healthy"
	Completed Condition = "service_completed_successfully"
)

// Host is a line of /etc/hosts.
type Host struct {
	Address string
	Names   []string
}

// Mount puts something at Target, an absolute path in the service.
type Mount struct {
	Kind           MountKind
	Source, Target string
	ReadOnly       bool `json:",omitempty"`
	// NoCopy keeps what the image has at Target out of a new Volume.
	NoCopy bool `json:",omitempty"`
}

// MountKind says what a Mount's Source is.
type MountKind string

// The values of MountKind.
const (
	// Bind is a path of the task's, which may be missing. Services share one copy of it.
	Bind MountKind = "bind"
	// Volume is the name of a volume, or "" for one that no other service has.
	Volume MountKind = "volume"
	// Tmpfs is a list of mount options.
	Tmpfs MountKind = "tmpfs"
	// OfMain is an absolute path in Main.
	OfMain MountKind = "main"
)
