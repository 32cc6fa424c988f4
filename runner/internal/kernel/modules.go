package kernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const builtinList = "modules.builtin"

// GuestModules are what the guest needs of a microVM's kernel.
var GuestModules = []string{"virtio_mmio", "virtio_blk", "vmw_vsock_virtio_transport", "ext4", "overlay"}

// byAlias lists the modules that another asks the kernel for by an alias, which only modprobe
// would resolve. A kernel that has none of the name does not need it.
var byAlias = map[string]string{"ext4": "crc32c_generic"}

// Modules returns the named modules and those that they depend on, uncompressed, in an order in
// which they load. It leaves out what is built in, and needs none of depmod's files.
func (k *Kernel) Modules(names ...string) ([]File, error) {
	if k.modules == "" {
		return nil, nil
	}
	r := resolver{paths: map[string]string{}, settled: map[string]bool{}}
	err := r.index(k.modules)
	for _, name := range names {
		if err == nil {
			err = r.add(name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the modules of %s: %w", k.Path, err)
	}
	return r.ordered, nil
}

// Export copies the kernel and its GuestModules into the folder dir, and returns the kernel's name there.
func (k *Kernel) Export(dir string) (string, error) {
	files, err := k.BridgingModules()
	if err != nil { // Only Compose tasks need those.
		files, err = k.Modules(GuestModules...)
	}
	if err != nil {
		return "", err
	}
	paths := []string{k.Path}
	if k.modules != "" {
		paths = append(paths, filepath.Join(k.modules, builtinList))
	}
	for _, path := range paths {
		data, unread := os.ReadFile(path)
		files, err = append(files, File{Path: filepath.Base(path), Data: data}), errors.Join(err, unread)
	}
	err = errors.Join(err, os.MkdirAll(dir, 0o755))
	for _, file := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, file.Path), file.Data, 0o644))
	}
	return filepath.Base(k.Path), err
}

type resolver struct {
	paths map[string]string
	// settled holds the modules that are built in, or have been reached.
	settled map[string]bool
	ordered []File
}

// moduleName returns "" for a file that is not a module.
func moduleName(path string) string {
	name, suffix, found := strings.Cut(filepath.Base(path), ".ko")
	if !found || suffix != "" && suffix != ".gz" && suffix != ".xz" && suffix != ".zst" {
		return ""
	}
	return strings.ReplaceAll(name, "-", "_")
}

func (r *resolver) index(dir string) error {
	builtin, err := os.ReadFile(filepath.Join(dir, builtinList))
	if err != nil {
		return err
	}
	for path := range strings.FieldsSeq(string(builtin)) {
		r.settled[moduleName(path)] = true
	}
	return fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		if name := moduleName(path); name != "" {
			r.paths[name] = filepath.Join(dir, path)
		}
		return err
	})
}

func (r *resolver) add(name string) error {
	name = strings.ReplaceAll(name, "-", "_")
	if name == "" || r.settled[name] {
		return nil
	}
	r.settled[name] = true
	path := r.paths[name]
	if path == "" {
		return fmt.Errorf("%s is neither built in nor among them: install the kernel's extra modules, or name another with --kernel", name)
	}
	data, needs, err := readModule(path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if other := byAlias[name]; r.paths[other] != "" {
		needs = append(needs, other)
	}
	for _, need := range needs {
		if err := r.add(need); err != nil {
			return err
		}
	}
	r.ordered = append(r.ordered, File{Path: "/" + name + ".ko", Data: data})
	return nil
}

func readModule(path string) (data []byte, needs []string, err error) {
	if data, err = os.ReadFile(path); err == nil && filepath.Ext(path) != ".ko" {
		data, err = decompress(data)
	}
	if err != nil {
		return nil, nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, nil, errors.New("not a kernel module")
	}
	info, err := section.Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok {
			needs = strings.Split(list, ",")
		}
	}
	return data, needs, err
}
