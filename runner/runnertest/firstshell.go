package runnertest

import (
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
)

// describeShell prints all of a shell's state that does not depend on its pid or the time.
const describeShell = `declare -p | grep -Ev '^declare -\S+ (_|BASHPID|PPID|S?RANDOM|SECONDS|EPOCH\w+|BASH_MONOSECONDS)\b'
	declare -F; shopt; set -o; trap; umask; id; pwd; ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; text=é; echo ${#text}`

// firstShell holds the first step's shell, which a backend may have started before the snapshot, to one that is started later.
func (s suite) firstShell(t *testing.T) {
	env := s.environment()
	env.Workdir = "/var/tmp"
	plain := s.prepare(t, env)
	env.Setup = []string{"echo 'export SAW=$PWD,$SECRET,$-; [ ! -e /late ] || greet() { :; }' >/etc/profile"}
	profiled := s.prepare(t, env)
	randoms := map[string]bool{}
	for _, c := range []struct {
		from   *runner.Snapshot
		before string
		env    []string
		ahead  bool
	}{
		{plain, ":", []string{"SECRET=it's $one\nline", "PATH=/opt:/usr/bin:/bin"}, true},
		{profiled, "touch /late", []string{"SECRET=2"}, true},
		{profiled, "rm /etc/profile", nil, true},
		{plain, "echo 'export FROM=profile; greet() { :; }' >/etc/profile", nil, true},
		{profiled, ":", []string{"LC_ALL=C.UTF-8", "IFS=x", "SHLVL=4", "not.a.name=1"}, false},
		{plain, "cp /bin/bash /bin/new && mv /bin/new /bin/bash", nil, false},
	} {
		b := s.restore(t, c.from)
		cell, err := b.Policy(t.Context())
		must(t, err)
		step := func(script string) string {
			result, err := cell.Shell(t.Context(), script, c.env, s.scale(time.Minute))
			must(t, err)
			return result.Stdout.Text()
		}
		earlier, err := cell.Exec(t.Context(), runner.Command{Argv: runner.Script(c.before + "; echo $$"), Timeout: s.scale(time.Minute)})
		must(t, err)
		first := step(describeShell)
		ahead := step("echo $(($$ < " + strings.TrimSpace(earlier.Stdout.Text()) + "))")
		if s.Runner.Backend() == "firecracker" {
			equal(t, "the shell was started ahead", ahead == "1\n", c.ahead)
		}
		randoms[step("echo $RANDOM $RANDOM $RANDOM")] = true
		equal(t, "shells", step(`cat /proc/[0-9]*/comm 2>/dev/null >/tmp/names; grep -c bash /tmp/names`), "1\n")
		equal(t, "another episode's variable", strings.Contains(first, "SECRET="), c.ahead && c.env != nil)
		must(t, cell.EndShell(t.Context()))
		equal(t, "the first shell", first, step(describeShell))
		must(t, b.Close())
	}
	equal(t, "distinct values of $RANDOM", len(randoms), 6)
}
