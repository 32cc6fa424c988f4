package firecracker

import (
	"cmp"
	"maps"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/reprise/reprise/internal/hostlimit"
	"github.com/reprise/reprise/internal/testenv"
)

func TestAdviceNamesEachSettingOnlyWhereItApplies(t *testing.T) {
	t.Parallel()
	const (
		mountinfo, release, hugePages = "proc/self/mountinfo", "proc/sys/kernel/osrelease", "sys/module/kvm/parameters/nx_huge_pages"
		unified                       = "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"
		swaps                         = "Filename Type Size Used Priority\n"
	)
	type files = map[string]string
	sound := files{
		"proc/self/cgroup": "0::/", "sys/fs/cgroup/cgroup.procs": "", mountinfo: unified, release: "5.10.0", hugePages: "N",
		"proc/swaps": swaps, "proc/self/status": "CapBnd:\t000001ffffffffff\n",
	}
	crowded := strings.Repeat("2 1 0:2 / /snap ro - squashfs loop ro\n", 500) + unified
	static := testenv.Guest(t)
	for _, test := range []struct {
		name, want, program string
		unjailed            bool
		files               files
	}{
		{name: "a sound host"},
		{name: "cgroup v1", want: "cgroup-v1", files: files{"proc/self/cgroup": "1:memory:/", mountinfo: "1 0 0:1 / /sys/fs/cgroup rw - cgroup none rw,memory"}},
		{name: "Linux 6.1", want: "favordynmods", files: files{release: "6.1.0-28-amd64"}},
		{name: "Linux 6.1 with favordynmods", files: files{release: "6.1.0", mountinfo: unified + ",favordynmods"}},
		{name: "Linux 6.1 without the thread", files: files{release: "6.1.0", hugePages: "never"}},
		{name: "Linux 6.18", files: files{release: "6.18.2"}},
		{name: "many mounts", want: "mounts", files: files{mountinfo: crowded}},
		{name: "swap", want: "swap", files: files{"proc/swaps": swaps + "/swap file 1024 0 -2\n"}},
		{name: "glibc", want: "glibc-build", program: "/bin/sh"},
		{name: "Docker's capabilities", want: "cap-sys-admin", files: files{"proc/self/status": "CapBnd:\t00000000a80425fb\n"}},
		{name: "no jailer", want: "no-jailer", unjailed: true, files: files{mountinfo: crowded, "proc/self/status": "CapBnd:\t0\n"}},
	} {
		all, root := maps.Clone(sound), fstest.MapFS{}
		maps.Copy(all, test.files)
		for name, text := range all {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		var got []string
		for _, advice := range advise(hostlimit.Host{Root: root}, cmp.Or(test.program, static), !test.unjailed) {
			got = append(got, advice.Setting)
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %v, want %q", test.name, got, test.want)
		}
	}
}
