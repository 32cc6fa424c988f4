package guest

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

type account struct {
	uid, gid uint32
	groups   []uint32
	home     string
}

// lookUpUser reads USER[:GROUP], each a name or a number, against the sandbox's own files.
func lookUpUser(spec string) (account, error) {
	name, group, hasGroup := strings.Cut(spec, ":")
	if !hasGroup && (name == "" || name == "root" || name == "0") {
		return account{home: "/root"}, nil
	}
	user := account{home: "/"}
	uid, known := parseID(name)
	for _, entry := range readTable("/etc/passwd", 6) {
		if entry[0] == name || entry[2] == name {
			uid, known = parseID(entry[2])
			user.gid, _ = parseID(entry[3])
			name, user.home = entry[0], entry[5]
			break
		}
	}
	if !known {
		return account{}, fmt.Errorf("user %q is not in /etc/passwd", name)
	}
	user.uid = uid
	gid, known := parseID(group)
	for _, entry := range readTable("/etc/group", 4) {
		id, _ := parseID(entry[2])
		if hasGroup && entry[0] == group {
			gid, known = id, true
		} else if !hasGroup && slices.Contains(strings.Split(entry[3], ","), name) {
			user.groups = append(user.groups, id)
		}
	}
	if hasGroup {
		if !known {
			return account{}, fmt.Errorf("group %q is not in /etc/group", group)
		}
		user.gid = gid
	}
	return user, nil
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil
}

// readTable returns the lines of a colon-separated file that have enough fields. The task may have
// put anything in the file's place, a pipe included.
func readTable(path string, fields int) (entries [][]string) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(file, 1<<20))
	for line := range strings.SplitSeq(string(text), "\n") {
		if entry := strings.Split(line, ":"); len(entry) >= fields {
			entries = append(entries, entry)
		}
	}
	return entries
}

// credential is nil for root, whom the cell already is.
func (a account) credential() *syscall.Credential {
	if a.uid == 0 && a.gid == 0 {
		return nil
	}
	return &syscall.Credential{Uid: a.uid, Gid: a.gid, Groups: a.groups}
}

// environment keeps the last value of each variable, and makes HOME the user's unless it was chosen.
func (a account) environment(env []string) []string {
	result := []string{"HOME=" + a.home}
	index := map[string]int{"HOME": 0}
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
