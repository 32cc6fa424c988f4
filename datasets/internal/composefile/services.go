package composefile

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/reprise/reprise/datasets/compose"
)

// project translates the library's model.
func (r *reader) project(model *types.Project) (*compose.Project, error) {
	if _, ok := model.Services[compose.Main]; !ok {
		return nil, fmt.Errorf("%s: the service %q must not be disabled", r.where("services", compose.Main), compose.Main)
	}
	if len(model.Services) > maxServices {
		return nil, r.needs(fmt.Sprintf("more than %d services", maxServices), "services")
	}
	services := map[string]*compose.Service{}
	for _, name := range model.ServiceNames() {
		service, err := r.service(model, model.Services[name])
		if err != nil {
			return nil, err
		}
		services[name] = service
	}
	if err := r.connect(model, services); err != nil {
		return nil, err
	}
	for _, name := range model.ServiceNames() { // A service may run the image that another builds.
		for _, other := range services {
			if services[name].Build != nil && other.Build == nil && other.Image == services[name].Image && other.Image != "" {
				other.Build = services[name].Build
			}
		}
	}
	project := &compose.Project{Dir: r.Dir, Main: *services[compose.Main]}
	if project.Main.Image == mainImage {
		project.Main.Image = ""
	}
	var add func(name string)
	add = func(name string) {
		service := services[name]
		if service == nil {
			return
		}
		delete(services, name)
		for _, needed := range slices.Sorted(maps.Keys(service.DependsOn)) {
			add(needed)
		}
		if name != compose.Main {
			project.Services = append(project.Services, *service)
		}
	}
	for _, name := range model.ServiceNames() {
		add(name)
	}
	return project, nil
}

// service translates all but a service's network.
func (r *reader) service(model *types.Project, s types.ServiceConfig) (service *compose.Service, err error) {
	if strings.Trim(s.Name, ".") == "" || len(s.Name) > 63 {
		return nil, fmt.Errorf("%s: %.80q cannot be the name of a host", r.where("services", s.Name), s.Name)
	}
	if err := r.checkSupport(s); err != nil {
		return nil, err
	}
	service = &compose.Service{
		Name: s.Name, Image: s.Image, Entrypoint: s.Entrypoint, Command: s.Command, User: s.User, Workdir: s.WorkingDir,
		Health: healthcheck(s.HealthCheck), Ports: ports(s), Restart: restart(s), OpenStdin: s.StdinOpen || s.Tty, ReadOnly: s.ReadOnly,
		Memory: int64(s.MemLimit), CPUs: int(math.Ceil(float64(s.CPUS))),
	}
	for _, name := range slices.Sorted(maps.Keys(s.Environment)) {
		if value := s.Environment[name]; value != nil {
			service.Env = append(service.Env, name+"="+*value)
		}
	}
	if len(s.DependsOn) > 0 {
		service.DependsOn = map[string]compose.Condition{}
	}
	for name, dependency := range s.DependsOn {
		if _, enabled := model.Services[name]; enabled {
			service.DependsOn[name] = cmp.Or(compose.Condition(dependency.Condition), compose.Started)
		}
	}
	if s.Deploy != nil && s.Deploy.Resources.Limits != nil {
		limits := s.Deploy.Resources.Limits
		service.Memory = cmp.Or(int64(limits.MemoryBytes), service.Memory)
		service.CPUs = cmp.Or(int(math.Ceil(float64(limits.NanoCPUs))), service.CPUs)
	}
	if service.Memory < 0 || service.Memory > 1<<50 || service.CPUs < 0 || service.CPUs > 4096 {
		return nil, fmt.Errorf("%s: the limits of service %s must be from 0 to 4096 CPUs, and from 0 to 1 PiB", r.where("services", s.Name), s.Name)
	}
	if service.Build, err = r.build(s); err != nil {
		return nil, err
	}
	service.Mounts, err = r.mounts(model, s)
	return service, err
}

func (r *reader) build(s types.ServiceConfig) (build *compose.Build, err error) {
	b := s.Build
	if b == nil {
		return nil, nil
	}
	if !filepath.IsAbs(b.Context) {
		return nil, r.needs("the build context "+b.Context, "services", s.Name, "build")
	}
	file := cmp.Or(b.Dockerfile, "Dockerfile")
	if !filepath.IsAbs(file) {
		file = filepath.Join(b.Context, file)
	}
	build = &compose.Build{Inline: b.DockerfileInline, Target: b.Target, Args: b.Args.ToMapping()}
	if build.Context, err = r.inside(b.Context); err != nil {
		return nil, err
	}
	if build.File, err = r.inside(file); err != nil {
		return nil, err
	}
	if build.Inline == "" {
		if _, err := r.readFile(file); err != nil {
			return nil, fmt.Errorf("%s: %w", r.where("services", s.Name, "build"), err)
		}
	}
	return build, nil
}

func healthcheck(h *types.HealthCheckConfig) (check compose.Healthcheck) {
	if h == nil {
		return check
	} else if h.Disable {
		return compose.Healthcheck{Test: []string{"NONE"}}
	}
	duration := func(d *types.Duration) time.Duration { return max(0, time.Duration(*cmp.Or(d, new(types.Duration)))) }
	return compose.Healthcheck{
		Test: h.Test, Interval: duration(h.Interval), Timeout: duration(h.Timeout), StartPeriod: duration(h.StartPeriod),
		Retries: int(min(*cmp.Or(h.Retries, new(uint64)), 1e6)),
	}
}

// ports leaves out ranges, of which a service seldom opens all.
func ports(s types.ServiceConfig) (ports []int) {
	for _, port := range s.Ports {
		if port.Protocol == "" || port.Protocol == "tcp" {
			ports = append(ports, int(port.Target))
		}
	}
	for _, text := range s.Expose {
		if port, err := strconv.Atoi(strings.TrimSuffix(text, "/tcp")); err == nil {
			ports = append(ports, port)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func restart(s types.ServiceConfig) string {
	policy := s.Restart
	if s.Deploy != nil && s.Deploy.RestartPolicy != nil {
		policy = cmp.Or(s.Deploy.RestartPolicy.Condition, "any")
	}
	switch policy, _, _ = strings.Cut(policy, ":"); policy {
	case "always", "unless-stopped", "any":
		return "always"
	case "on-failure":
		return policy
	}
	return ""
}
