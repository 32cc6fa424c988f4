package guest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const hostname = "sandbox"

// nameFiles are the files of /etc that Docker gives a container in place of the image's. With no name
// server, a C library asks the loopback, where none listens unless the task starts one.
var nameFiles = map[string]string{
	"hosts": "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" +
		"fe00::0\tip6-localnet\nff00::0\tip6-mcastprefix\nff02::1\tip6-allnodes\nff02::2\tip6-allrouters\n127.0.0.1\t" + hostname + "\n",
	"hostname":    hostname + "\n",
	"resolv.conf": "# This sandbox reaches other hosts only through http_proxy.\n",
}

// isNameFile reports whether a path, relative to the root, is one of nameFiles.
func isNameFile(name string) bool { return path.Dir(name) == "etc" && nameFiles[path.Base(name)] != "" }

// ownHostname returns the name of this process's UTS namespace.
func ownHostname() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // It fails only for a bad pointer.
	return unix.ByteSliceToString(system.Nodename[:])
}

// makeBaseLayer fills dir with a lower layer that goes above the image: the nameFiles, and the folders
// that are mounted on. So none of them counts as written, and a task edits them as it does any file.
func makeBaseLayer(dir, image string) error {
	var err error
	for _, folder := range []string{"", "/dev", "/proc", "/sys", "/etc"} {
		err = errors.Join(err, os.Mkdir(dir+folder, 0o755))
	}
	etc, missing := os.Lstat(image + "/etc")
	if missing == nil && !etc.IsDir() {
		return errors.Join(err, os.Remove(dir+"/etc"))
	}
	for base, text := range nameFiles {
		if extended := readImageFile(image + "/etc/" + base); bytes.HasPrefix(extended, []byte(text)) {
			text = string(extended) // A task's setup has added to it.
		}
		file := dir + "/etc/" + base
		err = errors.Join(err, os.WriteFile(file, []byte(text), 0o644), os.Chtimes(file, baseTime, baseTime))
	}
	if missing != nil {
		return err
	}
	if rules, missing := os.Lstat(image + sudoersDir); missing == nil && rules.IsDir() {
		file := dir + sudoersDir + "/proxy-variables"
		err = errors.Join(err, os.Mkdir(dir+sudoersDir, 0o755), os.WriteFile(file, []byte(keepProxy), 0o440),
			os.Chtimes(file, baseTime, baseTime), copyAttributes(dir+sudoersDir, rules))
	}
	return errors.Join(err, copyAttributes(dir+"/etc", etc))
}

// keepProxy has sudo pass on the variables that lead to the network, which under Docker needs none.
const (
	sudoersDir = "/etc/sudoers.d"
	keepProxy  = `Defaults env_keep += "*_proxy *_PROXY *SSL_CERT_FILE *_CA_BUNDLE *_CERT *_CAINFO *_SSL_VERIFY NODE_EXTRA_CA_CERTS APT_CONFIG WGETRC"` + "\n"
)

// copyAttributes gives a folder those of the image's, since an overlay takes them from its uppermost layer.
func copyAttributes(dir string, from os.FileInfo) error {
	stat := from.Sys().(*syscall.Stat_t)
	_ = os.Chown(dir, int(stat.Uid), int(stat.Gid)) // A sandbox may have only one user.
	return errors.Join(unix.Chmod(dir, stat.Mode&0o7777), os.Chtimes(dir, from.ModTime(), from.ModTime()))
}

// baseTime is that of the nameFiles, so that every sandbox has the same.
var baseTime = time.Unix(1_000_000_000, 0)

// readImageFile returns the start of a regular file. It follows no link, which would lead out of the image.
func readImageFile(name string) []byte {
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(name)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	text, _ := io.ReadAll(io.LimitReader(file, 1<<20))
	return text
}
