package composefile

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/go-units"

	"github.com/reprise/reprise/datasets/compose"
)

// mounts translates a service's volumes, tmpfs, secrets and configs.
func (r *reader) mounts(model *types.Project, s types.ServiceConfig) (mounts []compose.Mount, err error) {
	volumes := slices.Clone(s.Volumes)
	addFile := func(kind, dir string, use types.FileReferenceConfig, file types.FileObjectConfig) {
		if file.File == "" {
			err = r.needs("a secret or config that is not a file", kind, use.Source)
		}
		target := cmp.Or(use.Target, use.Source)
		if !path.IsAbs(target) {
			target = path.Join(dir, target)
		}
		volumes = append(volumes, types.ServiceVolumeConfig{Type: types.VolumeTypeBind, Source: file.File, Target: target, ReadOnly: true})
	}
	for _, secret := range s.Secrets {
		addFile("secrets", "/run/secrets", types.FileReferenceConfig(secret), types.FileObjectConfig(model.Secrets[secret.Source]))
	}
	for _, config := range s.Configs {
		addFile("configs", "/", types.FileReferenceConfig(config), types.FileObjectConfig(model.Configs[config.Source]))
	}
	if err != nil {
		return nil, err
	}
	for _, volume := range volumes {
		mount, err := r.mount(model, s.Name, volume)
		if err != nil {
			return nil, err
		}
		// Harbor mounts Main's logs by itself, and older tasks repeat that.
		if mount.Kind != compose.OfMain || s.Name != compose.Main || mount.Source != mount.Target {
			mounts = append(mounts, mount)
		}
	}
	for _, text := range s.Tmpfs {
		mount, err := tmpfs(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", r.where("services", s.Name, "tmpfs"), err)
		}
		mounts = append(mounts, mount)
	}
	for i, mount := range mounts {
		mounts[i].Target = path.Join("/", mount.Target)
		if top, _, _ := strings.Cut(mounts[i].Target[1:], "/"); slices.Contains([]string{"", "dev", "proc", "sys"}, top) ||
			r.isPolicy(s.Name) && top == "tests" || s.Name == compose.Main && strings.HasPrefix(mounts[i].Target+"/", "/logs/verifier/") {
			return nil, r.needs("a mount on "+mounts[i].Target, "services", s.Name)
		}
	}
	slices.SortStableFunc(mounts, func(a, b compose.Mount) int { return cmp.Compare(a.Target, b.Target) })
	return mounts, nil
}

// isPolicy reports whether a service is the one that the policy acts in. A verifier's file has a Main too.
func (r *reader) isPolicy(service string) bool {
	return service == compose.Main && r.Folder == "environment"
}

func (r *reader) mount(model *types.Project, service string, v types.ServiceVolumeConfig) (mount compose.Mount, err error) {
	mount = compose.Mount{Kind: compose.MountKind(v.Type), Target: path.Join("/", v.Target), ReadOnly: v.ReadOnly}
	keys := []string{"services", service, "volumes"}
	switch logs, isLogs := strings.CutPrefix(v.Source, hostLogs+"/"); {
	case v.Type == types.VolumeTypeBind && isLogs:
		mount.Kind, mount.Source = compose.OfMain, path.Join("/logs", logs)
		if strings.HasPrefix(logs, "verifier") && (service != compose.Main || mount.Source != mount.Target) {
			return mount, r.needs("the verifier's logs in another place", keys...)
		}
	case v.Type == types.VolumeTypeBind:
		if mount.Source, err = r.inside(v.Source); err != nil {
			return mount, r.needs("the host's "+strings.TrimPrefix(v.Source, r.Dir+"/"), keys...)
		}
		if top, _, _ := strings.Cut(mount.Source, "/"); r.isPolicy(service) && slices.Contains([]string{".", "tests", "solution", "steps"}, top) {
			return mount, r.needs("its tests or its solution where the policy can read them", keys...)
		}
	case v.Type == types.VolumeTypeVolume:
		declared := model.Volumes[v.Source]
		if bool(declared.External) || len(declared.DriverOpts) > 0 || declared.Driver != "" && declared.Driver != "local" {
			return mount, r.needs("a volume that is external, or has a driver's options", "volumes", v.Source)
		} else if v.Volume != nil && v.Volume.Subpath != "" {
			return mount, r.needs("a volume's subpath", keys...)
		}
		if mount.NoCopy = v.Volume != nil && v.Volume.NoCopy; v.Source != "" {
			mount.Source = "named-" + v.Source // A name may be "..".
		}
	case v.Type == types.VolumeTypeTmpfs:
		var options []string
		if v.Tmpfs != nil && v.Tmpfs.Size > 0 {
			options = append(options, fmt.Sprint("size=", int64(v.Tmpfs.Size)))
		}
		if v.Tmpfs != nil && v.Tmpfs.Mode > 0 {
			options = append(options, fmt.Sprintf("mode=%o", v.Tmpfs.Mode))
		}
		mount.Source = strings.Join(options, ",")
	default:
		return mount, r.needs("a mount of the type "+v.Type, keys...)
	}
	return mount, nil
}

// tmpfs reads TARGET[:OPTIONS]. It keeps the options that the file system takes, and "ro".
func tmpfs(text string) (compose.Mount, error) {
	target, given, _ := strings.Cut(text, ":")
	mount := compose.Mount{Kind: compose.Tmpfs, Target: target}
	var options []string
	for option := range strings.SplitSeq(given, ",") {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "size":
			size, err := units.RAMInBytes(value)
			if err != nil {
				return mount, fmt.Errorf("the tmpfs at %s: %w", target, err)
			}
			options = append(options, fmt.Sprint("size=", size))
		case "mode", "uid", "gid":
			options = append(options, option)
		case "ro":
			mount.ReadOnly = true
		}
	}
	mount.Source = strings.Join(options, ",")
	return mount, nil
}
