package runner

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/snapshots"
)

// container is a service with its image, whose settings fill in what the service leaves open. Every
// environment has one for Main, in which the policy acts, whether or not it has a Compose file.
type container struct {
	compose.Service
	image *snapshots.Image
	// mounts is where the guest finds the service's Mounts.
	mounts []wire.Mount
}

func (c *container) isMain() bool { return c.Name == compose.Main }

// root is the container's root file system, as the guest sees it.
func (c *container) root() string {
	if c.isMain() {
		return "/"
	}
	return path.Join(wire.ServicesDir, c.Name, "root")
}

func (c *container) user() string { return cmp.Or(c.User, c.image.User, "root") }

// argv is the container's first process. As in Docker, an entrypoint of the service's own drops the image's command.
func (c *container) argv() []string {
	entrypoint, command := c.image.Process.Entrypoint, c.image.Process.Cmd
	if c.Entrypoint != nil {
		entrypoint, command = c.Entrypoint, nil
	}
	if c.Command != nil {
		command = c.Command
	}
	if slices.Equal(entrypoint, []string{""}) {
		return command
	}
	return slices.Concat(entrypoint, command)
}

// services returns Main and then the environment's other services.
func (e Environment) services() []compose.Service {
	if e.Compose != nil {
		return e.Compose.All()
	}
	return []compose.Service{{Name: compose.Main, Command: compose.KeepAlive}}
}

// dockerfile returns what the policy's image is built from. Its Context is empty for none.
func (e Environment) dockerfile() snapshots.Dockerfile {
	if e.Compose != nil && e.Compose.Main.Build != nil {
		return e.source(e.Compose.Main.Build)
	}
	return snapshots.Dockerfile{Context: e.Dockerfile}
}

func (e Environment) source(build *compose.Build) snapshots.Dockerfile {
	source := snapshots.Dockerfile(*build)
	source.Context, source.File = filepath.Join(e.Compose.Dir, build.Context), filepath.Join(e.Compose.Dir, build.File)
	return source
}

// serviceBase returns nil if a service's Dockerfile has its own base. The run's image replaces that, and also
// a prebuilt image that only lends its files to the service's command. It cannot stand for one that is the service.
func (r *Runner) serviceBase(ctx context.Context, env Environment, service compose.Service, outline bool) (*snapshots.Image, error) {
	switch {
	case env.Image != "" && (service.Build != nil || len(service.Entrypoint)+len(service.Command) > 0):
		return r.base(ctx, env, outline)
	case service.Build != nil:
		return nil, nil
	}
	return r.store.Named(ctx, service.Image)
}

// composeRecipe identifies the images of the services beside Main, and the task's files that any service mounts.
func (r *Runner) composeRecipe(ctx context.Context, env Environment) (parts []any, err error) {
	for _, service := range env.Compose.Services {
		base, err := r.serviceBase(ctx, env, service, true)
		if err == nil && service.Build == nil {
			parts = append(parts, base.Recipe)
		} else if err == nil {
			var recipe string
			var process snapshots.Process
			recipe, process, err = r.store.Recipe(ctx, env.source(service.Build), base)
			parts = append(parts, recipe, process)
		}
		if err != nil {
			return nil, fmt.Errorf("service %s: %w", service.Name, err)
		}
	}
	for _, service := range env.Compose.All() {
		for _, mount := range service.Mounts {
			if mount.Kind != compose.Bind {
				continue
			}
			recipe, err := snapshots.Volume{Dir: env.Compose.Dir, Path: mount.Source}.Recipe(ctx)
			if err != nil {
				return nil, fmt.Errorf("service %s: %w", service.Name, err)
			}
			parts = append(parts, recipe)
		}
	}
	return parts, nil
}

// buildContainers returns the environment's containers, Main first, and the one image that holds them all.
func (r *Runner) buildContainers(ctx context.Context, env Environment, main *snapshots.Image) ([]*container, *snapshots.Image, error) {
	var containers []*container
	grafts := map[string]*snapshots.Image{}
	for _, service := range env.services() {
		c := &container{Service: service, image: main}
		containers = append(containers, c)
		if c.isMain() {
			continue
		}
		var err error
		if c.image, err = r.serviceBase(ctx, env, service, false); err == nil && service.Build != nil {
			c.image, err = r.store.Build(ctx, env.source(service.Build), c.image, r.stepRunner(env))
		}
		if err != nil {
			return nil, nil, fmt.Errorf("service %s: %w", service.Name, err)
		} else if len(c.argv()) == 0 {
			return nil, nil, fmt.Errorf("service %s has no command, and nor has its image", service.Name)
		}
		grafts[strings.TrimPrefix(c.root(), "/")] = c.image
	}
	if env.Compose == nil {
		return containers, main, nil
	}
	main, volumes, err := r.placeVolumes(ctx, env.Compose.Dir, containers)
	if err != nil || len(grafts) == 0 {
		return containers, main, err
	}
	if volumes != nil {
		grafts[strings.TrimPrefix(volumesRoot, "/")] = volumes
	}
	main, err = r.store.Graft(ctx, main, grafts)
	return containers, main, err
}

// localNames returns the names and addresses by which the services reach one another.
func (e Environment) localNames() (names []string) {
	if e.Compose == nil {
		return nil
	}
	for _, service := range e.Compose.All() {
		for _, address := range service.Addresses {
			names = append(names, address.Addr().String())
			for _, other := range e.Compose.All() {
				for _, host := range other.Hosts {
					if host.Address == address.Addr().String() {
						names = append(names, host.Names...)
					}
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// withoutProxy returns a Network's variables with more names that are reached directly.
func withoutProxy(env, names []string) []string {
	env = slices.Clone(env)
	for i, pair := range env {
		if len(names) > 0 && (strings.HasPrefix(pair, "no_proxy=") || strings.HasPrefix(pair, "NO_PROXY=")) {
			env[i] += "," + strings.Join(names, ",")
		}
	}
	return env
}

// writeNames gives each container its /etc/hosts, and the like. It comes before a checkpoint's files, which may replace them.
func (s *Sandbox) writeNames(ctx context.Context) error {
	if s.from.env.Compose == nil {
		return nil
	}
	var files []wire.Text
	for _, c := range s.from.containers {
		var hosts strings.Builder
		if !c.isMain() {
			hosts.WriteString("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")
		}
		hosts.WriteString(strings.Join(c.hostLines(), ""))
		if hosts.Len() > 0 {
			files = append(files, wire.Text{Root: c.root(), Path: "/etc/hosts", Text: hosts.String(), Append: c.isMain()})
		}
		if c.Hostname != "" {
			files = append(files, wire.Text{Root: c.root(), Path: "/etc/hostname", Text: c.Hostname + "\n"})
		}
		if c.Resolver != "" || !c.isMain() {
			files = append(files, wire.Text{Root: c.root(), Path: "/etc/resolv.conf", Text: cmp.Or(c.Resolver, "nameserver 127.0.0.1\n")})
		}
	}
	_, err := s.exchange(ctx, exchange{request: wire.Request{Arrange: &wire.Arrange{Files: files}}})
	return err
}

// hostLines returns what a container's /etc/hosts says of the others. Each line has its end.
func (c *container) hostLines() (lines []string) {
	for _, host := range c.Hosts {
		lines = append(lines, fmt.Sprintf("%s\t%s\n", host.Address, strings.Join(host.Names, " ")))
	}
	return lines
}

// arrange makes the containers' mounts and networks.
func (s *Sandbox) arrange(ctx context.Context) error {
	if s.from.env.Compose == nil {
		return nil
	}
	var own, sharing []wire.Member
	for _, c := range s.from.containers {
		member := wire.Member{
			Name: c.Name, Root: c.root(), Hostname: c.Hostname, ReadOnly: c.ReadOnly,
			Mounts: c.mounts, Addresses: c.Addresses, NetworkOf: c.NetworkOf,
		}
		if c.NetworkOf == "" {
			own = append(own, member)
		} else {
			sharing = append(sharing, member)
		}
	}
	_, err := s.exchange(ctx, exchange{request: wire.Request{Arrange: &wire.Arrange{Members: append(own, sharing...), ProxyPort: policyPort}}})
	return err
}

// Service returns the cell of one of the Compose services beside Main. Its commands run in that service's
// root and network, with its user, folder and variables.
func (s *Sandbox) Service(ctx context.Context, name string) (*Cell, error) {
	if s.from.container(serviceCell+name) == nil {
		return nil, fmt.Errorf("the environment has no service %q", name)
	}
	return s.open(ctx, serviceCell+name, wire.Cell{Nested: true, Service: name})
}

// renewTrust gives the services of a snapshot from an earlier run the certificate of this run's proxy.
func (s *Sandbox) renewTrust(ctx context.Context, network *Network) error {
	if network == nil || network.CA == nil || s.from.env.Compose == nil {
		return nil
	}
	for _, service := range s.from.env.Compose.Services {
		cell, err := s.Service(ctx, service.Name)
		if err == nil {
			_, err = cell.trust(ctx, network)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// serviceCell begins the name of a service's cell.
const serviceCell = "service "

// container returns the one that a cell is in, or nil if that is Main.
func (s *Snapshot) container(cell string) *container {
	for _, c := range s.containers {
		if !c.isMain() && serviceCell+c.Name == cell {
			return c
		}
	}
	return nil
}
