package kernel

import (
	"fmt"
	"strings"
	"syscall"
)

// File is a file at the top of an initrd.
type File struct {
	Path string
	Data []byte
}

// Paths returns where the files are in an initrd.
func Paths(files []File) []string {
	paths := make([]string, len(files))
	for i, file := range files {
		paths[i] = file.Path
	}
	return paths
}

// Initrd returns an uncompressed cpio archive of the program as /init, the files, and the
// /dev/console that the kernel opens for /init. The same input gives the same bytes.
func Initrd(program []byte, files []File) []byte {
	var a archive
	a.add("dev", syscall.S_IFDIR|0o755, [2]int{}, nil)
	a.add("dev/console", syscall.S_IFCHR|0o600, [2]int{5, 1}, nil)
	a.add("init", syscall.S_IFREG|0o755, [2]int{}, program)
	for _, file := range files {
		a.add(strings.TrimPrefix(file.Path, "/"), syscall.S_IFREG|0o600, [2]int{}, file.Data)
	}
	a.add("TRAILER!!!", 0, [2]int{}, nil)
	return a
}

// archive is in cpio's "newc" format.
type archive []byte

func (a *archive) add(name string, mode int, device [2]int, data []byte) {
	*a = append(*a, "070701"...)
	inode := len(*a)
	for _, field := range []int{inode, mode, 0, 0, 1, 0, len(data), 0, 0, device[0], device[1], len(name) + 1, 0} {
		*a = fmt.Appendf(*a, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		*a = append(*a, part...)
		*a = append(*a, make([]byte, -len(*a)&3)...)
	}
}
