// Package guestfile finds and checks the guest's binary.
package guestfile

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const name = "reprise-guest"

// Guest is the guest's binary, as it was when it was read.
type Guest struct {
	Bytes  []byte
	Digest string
}

// Read reads the binary at path. If path is empty it tries $REPRISE_GUEST, the folder of the
// running program, and PATH.
func Read(path string) (*Guest, error) {
	if path == "" {
		if path = find(); path == "" {
			return nil, fmt.Errorf("%s is neither beside reprise nor on PATH: install both, or set REPRISE_GUEST", name)
		}
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%s is not the guest: %w", path, err)
	}
	if file.Section(".interp") != nil {
		return nil, fmt.Errorf("%s is linked dynamically, and must run in any image: build it with CGO_ENABLED=0", path)
	}
	sum := sha256.Sum256(data)
	return &Guest{Bytes: data, Digest: hex.EncodeToString(sum[:])}, nil
}

func find() string {
	if path := os.Getenv("REPRISE_GUEST"); path != "" {
		return path
	}
	if self, err := os.Executable(); err == nil {
		path := filepath.Join(filepath.Dir(self), name)
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	path, _ := exec.LookPath(name)
	return path
}
