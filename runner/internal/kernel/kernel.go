// Package kernel turns a Linux kernel, as a distribution ships it, into what a virtual machine
// boots: an uncompressed image, and an initrd with the modules that it needs.
package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Kernel is a kernel's file and its modules.
type Kernel struct {
	Path string
	// modules is the folder of its modules, or empty if everything is built in.
	modules string
}

// Find returns the kernel at path. If path is empty it tries $REPRISE_KERNEL, and then takes the
// newest kernel in /boot that has the GuestModules. It does not unpack the kernel.
func Find(path string) (*Kernel, error) {
	if path = cmp.Or(path, os.Getenv("REPRISE_KERNEL")); path != "" {
		return open(path)
	}
	return newest("/boot")
}

func newest(boot string) (*Kernel, error) {
	paths, _ := filepath.Glob(filepath.Join(boot, "vmlinu[xz]-*"))
	modified := func(path string) int64 {
		if info, err := os.Stat(path); err == nil {
			return info.ModTime().UnixNano()
		}
		return 0
	}
	slices.SortStableFunc(paths, func(a, b string) int { return cmp.Compare(modified(b), modified(a)) })
	var first error
	for _, path := range paths {
		k, err := open(path)
		if err == nil {
			_, err = k.Modules(GuestModules...)
		}
		if err == nil {
			return k, nil
		}
		first = cmp.Or(first, err)
	}
	if first != nil {
		return nil, fmt.Errorf("no kernel in %s will do: %w", boot, first)
	}
	return nil, fmt.Errorf("there is no guest kernel in %s: install one (on Debian, linux-image-cloud-amd64), or name one with --kernel or REPRISE_KERNEL", boot)
}

func open(given string) (*Kernel, error) {
	path, err := filepath.Abs(given)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	var head []byte
	if err == nil {
		head, err = readHead(path)
	}
	if errors.Is(err, os.ErrPermission) {
		return nil, fmt.Errorf("guest kernel: %w; run `sudo chmod a+r %s`, or name another with --kernel", err, cmp.Or(path, given))
	} else if err != nil {
		return nil, fmt.Errorf("guest kernel: %w", err)
	}
	if !bootable(head) && !isBzImage(head) && !isZboot(head) && !isCompressed(head) {
		return nil, fmt.Errorf("%s is not a Linux kernel: --kernel takes a vmlinux, a bzImage (vmlinuz) or an arm64 Image", given)
	}
	k := &Kernel{Path: path}
	name, version, _ := strings.Cut(filepath.Base(path), "-")
	version = cmp.Or(bzImageVersion(head), version)
	dir := filepath.Dir(path)
	places := []string{dir, filepath.Join(dir, "../lib/modules", version), filepath.Join(dir, "../usr/lib/modules", version)}
	for _, place := range places {
		if _, err := os.Stat(filepath.Join(place, builtinList)); err == nil {
			k.modules = place
			return k, nil
		}
	}
	if name == "vmlinuz" && version != "" { // Only a distribution's kernel has this name, and it needs its modules.
		return nil, fmt.Errorf("the modules of %s are not in %s: unpack the kernel's whole package, and name the file in its boot folder", given, places[1])
	}
	return k, nil
}

// readHead returns enough of a file to hold a bzImage's set-up code.
func readHead(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, 64<<10))
}
