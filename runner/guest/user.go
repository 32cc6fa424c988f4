package guest

import (
	"bytes"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
)

// account is the user that a command runs as.
type account user.ExecUser

// lookUpUser reads USER[:GROUP], each a name or a number, against the sandbox's own files, as Docker does.
func lookUpUser(spec string) (*account, error) {
	if spec == "" || spec == "root" || spec == "0" {
		return &account{Home: "/root"}, nil
	}
	found, err := user.GetExecUser(spec, &user.ExecUser{Home: "/"}, readTable("/etc/passwd"), readTable("/etc/group"))
	return (*account)(found), err
}

// readTable returns the start of a file of accounts. The task may have put anything in the file's
// place, a pipe included, and what cannot be read is empty.
func readTable(path string) io.Reader {
	var text bytes.Buffer
	if file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		_, _ = text.ReadFrom(io.NewSectionReader(file, 0, 1<<20)) // A pipe cannot be read at an offset.
		_ = file.Close()
	}
	return &text
}

// credential is nil for root, whom the cell already is.
func (a account) credential() *syscall.Credential {
	if a.Uid == 0 && a.Gid == 0 {
		return nil
	}
	credential := &syscall.Credential{Uid: uint32(a.Uid), Gid: uint32(a.Gid)}
	for _, group := range a.Sgids {
		credential.Groups = append(credential.Groups, uint32(group))
	}
	return credential
}

// environment keeps the last value of each variable, and fills in HOME and HOSTNAME unless they were chosen.
func (a account) environment(env []string) []string {
	result := []string{"HOME=" + a.Home, "HOSTNAME=" + ownHostname()}
	index := map[string]int{"HOME": 0, "HOSTNAME": 1}
	for _, variable := range env {
		name, _, _ := strings.Cut(variable, "=")
		if i, seen := index[name]; !seen {
			index[name] = len(result)
			result = append(result, variable)
		} else if variable != "HOME=/root" {
			result[i] = variable
		}
	}
	return result
}
