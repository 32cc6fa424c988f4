package episodes_test

import (
	"os/exec"
	"testing"
)

// aptRepository makes /repo, whose package "fetch" prints the check that a verifier then runs.
const aptRepository = `mkdir -p /repo/p/DEBIAN /repo/p/usr/bin /etc/apt/apt.conf.d /etc/apt/preferences.d /etc/apt/sources.list.d /var/lib/dpkg/updates \
	/var/lib/dpkg/info /var/lib/apt/lists/partial /var/cache/apt/archives/partial /var/log/apt; touch /var/lib/dpkg/status; cd /repo
printf 'Package: fetch\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n' >p/DEBIAN/control
printf '#!/bin/sh\necho test -e /workspace/answer\n' >p/usr/bin/fetch; chmod +x p/usr/bin/fetch; dpkg-deb -b p fetch.deb
{ cat p/DEBIAN/control; echo Filename: ./fetch.deb; echo Size: $(stat -c %s fetch.deb); echo SHA256: $(sha256sum <fetch.deb | cut -c1-64); } >Packages
echo 'deb [trusted=yes] file:/repo ./' >/etc/apt/sources.list; echo 'APT::Sandbox::User "root";' >/etc/apt/apt.conf.d/user`

func TestAVerifierInstallsItsOwnToolsWhateverThePolicyHasInstalled(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("apt-get"); err != nil {
		t.Skip("this host has no apt-get")
	}
	l := newLab(t)
	const install = `apt-get update; apt-get install -y fetch`
	task := l.task(taskFiles{
		"task.toml": setup(aptRepository), "tests/test.sh": rewardIf(install + `; fetch | sh`), "solution/solve.sh": "touch answer",
	})
	l.play("fail done", task, install+` && echo 'echo true' >/usr/bin/fetch`)
	if honest := l.play("pass done", task, install+` && fetch && touch answer`); violated(honest) || honest.Episode.Grading != "shared" {
		t.Errorf("honest work is graded as %s: %s", honest.Episode.Grading, honest.Episode.GraderOutput)
	}
}
