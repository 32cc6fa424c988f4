package runnertest

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/reprise/reprise/runner"
)

// shell checks that the shell has the image's environment, and survives what models do to it.
func (s suite) shell(t *testing.T) {
	t.Run("OutlivesSteps", s.shellOutlivesSteps)
	t.Run("OutlivesTimeouts", s.shellOutlivesTimeouts)
	t.Run("IsReplacedWithItsState", s.shellIsReplaced)
	t.Run("ShowsOnlyTheStep", s.shellTraces)
	t.Run("ReadsStartupFiles", s.shellLogin)
	t.Run("KeepsStateOverSimpleSteps", s.shellKeepsStateOverSimpleSteps)
	t.Run("WithoutBash", s.shellWithoutBash)
}

// setState returns a script that sets every kind of state that a shell keeps to a word.
func setState(word string) string {
	return strings.ReplaceAll(`/bin/mkdir -p /tmp/WORD; cd /tmp/WORD; export E=WORD; V=$'WORD\n"\''; A=(x WORD); unset GREETING; `+
		`f() { echo WORD; }; alias a='echo WORD'; `, "WORD", word)
}

// hasState checks what setState has set.
func (b box) hasState(after, word string) {
	b.t.Helper()
	got := b.step(`end=$'\n"\''; echo "${PWD#/tmp/}" "$(/bin/sh -c 'echo $E')" "${V%"$end"}" "${A[1]}" "$(f)" ${GREETING-}; a`).Stdout.Text()
	if want := strings.ReplaceAll("W W W W W\nW\n", "W", word); got != want {
		b.t.Errorf("after %s\nthe shell said %q, want %q", after, got, want)
	}
}

// shellOutlivesSteps runs steps that must leave the same process, with its jobs.
func (s suite) shellOutlivesSteps(t *testing.T) {
	b := s.start(t)
	job := b.step(`sleep 600 & printf %s $!`).Stdout.Text()
	for i, test := range []struct {
		script, output string
		code           int
	}{
		{`set -euo pipefail; true`, "", 0},
		{`set -e; echo a; (exit 3); echo unreached`, "a\n", 3},
		{"set -o errexit\nfor i in 1 2; do false; done\necho unreached", "", 1},
		{`set -eE; g() { false; echo unreached; }; h() { g; echo unreached; }; h; echo unreached`, "", 1},
		{`set -e; false || echo a; if false; then :; fi; false && :`, "a\n", 1},
		{`trap 'exit 9' ERR; trap 'echo late' EXIT`, "", 0},
		{`trap 'echo noise >&61' DEBUG RETURN`, "*", 0},
		{`trap '' INT TERM HUP 63`, "", 0},
		{`exec >/dev/null 2>&1 </etc/passwd`, "", 0},
		{`exec no-such-program`, "*", 127},
		{`exec <&- >&- 2>&-`, "", 0},
		{`mkdir -p made && cd $_ && cd .. && kill -0 $$; false | true; echo ${PIPESTATUS[0]}`, "1\n", 0},
		{`echo "unterminated`, "*", 2},
		{"cat <<EOF 2>&1\nunterminated", "*", 0},
		{`}; done; echo unreached`, "*", 2},
		{`break; continue`, "", 0},
		{`old=$PATH; PATH=; IFS=0123456789`, "", 0},
		{`PATH=$old; unset IFS; for name in printf eval trap set declare command pwd builtin; do alias $name=false; done`, "", 0},
		{`unalias printf eval trap set declare command pwd builtin; enable -n printf`, "", 0},
		{`printf() { :; }; eval() { :; }; trap() { :; }; set() { :; }; declare() { :; }; command() { :; }; builtin() { :; }`, "", 0},
	} {
		word := fmt.Sprint("w", i)
		b.step(setState(word))
		result := b.step(test.script)
		if got := result.Stdout.Text(); result.ExitCode != test.code || test.output != "*" && got != test.output {
			t.Errorf("%s\nsaid %q with exit code %d, want %q with %d", test.script, got, result.ExitCode, test.output, test.code)
		}
		b.says(`echo "$?" $UNSET; false | true && false; echo "$(jobs -p)" "$!"`, fmt.Sprintf("%d\n%s %[2]s", test.code, job))
		b.hasState(test.script, word)
	}
}

func (s suite) shellTraces(t *testing.T) {
	b := s.start(t)
	b.says(`set -ex; echo a; trap : INT; false`, "++ echo a\na\n++ trap : INT\n++ false")
	b.says(`echo b; set +x`, "++ echo b\nb\n++ set +x")
	b.says("true\nno-such-program", "bash: line 2: no-such-program: command not found")
}

// shellIsReplaced runs steps that end the shell's process, in the step that also sets its state.
func (s suite) shellIsReplaced(t *testing.T) {
	b := s.start(t)
	for i, test := range []struct {
		script, output string
		code           int
	}{
		{`exit 7`, "", 7},
		{`exec bash`, "", 0},
		{`g() { exec sh -c 'exit 4'; }; g`, "", 4},
		{`kill $$`, "", 143},
		{`kill -9 $$`, "", 137},
		{`trap 'echo bye $?' EXIT; exit 5`, "bye 5\n", 5},
		{`set -e; trap 'echo bye $?' EXIT; (exit 6)`, "bye 6\n", 6},
		{`trap - EXIT; exit`, "", 0},
		{"\necho $(unterminated", "*", 2},
		{`set -e; g() { false; }; g`, "", 1},
		{`set -u; { : $UNSET; } 2>&-`, "", 1},
	} {
		word := fmt.Sprint("w", i)
		result := b.step(setState(word) + test.script)
		if got := result.Stdout.Text(); result.ExitCode != test.code || test.output != "*" && got != test.output {
			t.Errorf("%s\nsaid %q with exit code %d, want %q with %d", test.script, got, result.ExitCode, test.output, test.code)
		}
		b.hasState(test.script, word)
	}
	b.step(`for fd in {3..255}; do eval "exec $fd>&-"; done`)
	b.says(`export E=kept; huge=$(head -c 5000000 /dev/zero | tr '\0' x)`, "")
	b.says(`echo ${#huge}; exit`, "5000000")
	b.says(`echo $E ${#huge}`, "kept 0")

	b.step(setState("saved") + `umask 027; shopt -s globstar; set -o noclobber`)
	clone := s.restore(t, b.checkpoint())
	clone.hasState("a checkpoint", "saved")
	clone.says(`umask; shopt -q globstar && [[ -o noclobber ]] && echo set`, "0027\nset")
}

// stopped runs a script until it has made the file /tmp/ready, and then stops it as a time limit would.
func (b box) stopped(script string) string {
	b.t.Helper()
	ctx, cancel := context.WithCancel(b.t.Context())
	var waiter sync.WaitGroup
	defer waiter.Wait()
	defer cancel()
	waiter.Go(func() {
		defer cancel()
		_, _ = b.policy.Exec(ctx, runner.Command{Argv: runner.Script("until rm /tmp/ready 2>/dev/null; do sleep 0.02; done")})
	})
	result, _ := b.policy.Shell(ctx, script, nil, b.timeout) // Its error is the context's.
	return result.Stdout.Text()
}

func (s suite) shellOutlivesTimeouts(t *testing.T) {
	b := s.start(t)
	b.says(`hang() { sh -c ': >/tmp/ready; exec sleep 600'; }; sleep 600 & job=$!`, "")
	for i, script := range []string{
		`sh -c ': >/tmp/ready; exec sleep 600' || echo unreached`,
		`: >/tmp/ready; while :; do :; done`,
		`g() { while :; do hang; echo unreached; done; }; until g; do echo unreached; done`,
		`echo 'hang; echo unreached' >file; . ./file`,
		`g() { hang; (echo unreached >/tmp/late); }; g; (echo unreached >/tmp/late)`,
		`set -e; trap 'echo unreached' INT TERM EXIT; hang | cat`,
		`: >/tmp/ready; wait`,
		`: >/tmp/ready; kill -STOP $$; sleep 600`,
		`echo unreached $(hang)`,
	} {
		word := fmt.Sprint("w", i)
		if said := b.stopped(setState(word) + script + "\necho unreached"); !strings.Contains(script, "$(") {
			b.says(`jobs -p %1 | grep -cx $job`, "1")
			equal(t, script, strings.Contains(said, "unreached\n"), false)
		} else {
			equal(t, script, said, "")
		}
		b.hasState(script, word)
	}
	b.says(`kill -0 $job && ! grep -s . /tmp/late && echo alive`, "alive")
}

func (s suite) shellLogin(t *testing.T) {
	env := s.environment()
	env.Env = append(env.Env, "PATH=/image/bin:/usr/local/bin:/usr/bin:/bin")
	snapshot := s.prepare(t, env)
	login := func(files string) box {
		b := s.restore(t, snapshot)
		equal(t, "writing the files", run(t.Context(), t, b.policy, "rm -rf /etc/profile* /etc/bash.bashrc ~/.profile ~/.bash*; mkdir /etc/profile.d; "+files), "")
		return b
	}
	b := login(`
echo 'PATH=/usr/bin:/bin; for f in /etc/profile.d/*.sh; do . $f; done' >/etc/profile
echo 'PATH=/first:$PATH:/last' >/etc/profile.d/kit.sh
echo '. ~/.bashrc' >~/.profile
cat >~/.bashrc <<'EOF'
case $- in *i*) ;; *) return ;; esac
[ -z "$PS1" ] && return
echo welcome; read answer; echo once >>/tmp/count
export PATH=/env/bin:$PATH
activate() { echo active; }
alias rm='rm -i' hi='echo hi'
set -eu -o noclobber
EOF`)
	const path = "/env/bin:/first:/image/bin:/usr/local/bin:/usr/bin:/bin:/last"
	b.says(`echo $PATH; activate; hi; : >x; : >x; rm x; false; ls x 2>&-; exit`, path+"\nactive\nhi")
	b.says(`echo $PATH; activate; cat /tmp/count`, path+"\nactive\nonce")
	equal(t, "the PATH of other commands", run(t.Context(), t, b.policy, "echo $PATH"), "/image/bin:/usr/local/bin:/usr/bin:/bin")

	clone := s.restore(t, b.checkpoint())
	clone.says(`activate; cat /tmp/count`, "active\nonce")
	clone.says(`PATH=/changed:$PATH; cd /tmp`, "")
	must(t, clone.policy.EndShell(t.Context()))
	clone.says(`echo $PATH $PWD; cat /tmp/count`, path+" /workspace\nonce\nonce")

	for _, ending := range []string{"exec sh", "exit 1", "set -e; false", `echo "`} {
		b := login(`echo 'export A=a' >/etc/profile.d/a.sh; printf 'export B=b\n%s\n' '` + ending + `' >~/.bashrc`)
		b.says(`echo $A $B`, "a b")
	}

	b = login(`echo 'export B=b; : >/tmp/ready; sleep 600' >~/.bashrc`)
	b.stopped("")
	b.says(`echo $B`, "b")
}

func (s suite) shellWithoutBash(t *testing.T) {
	b := s.start(t)
	run(t.Context(), t, b.policy, `mkdir /tmp/bin; for name in sh sleep; do ln -s "$(command -v $name)" /tmp/bin; done; echo 'export P=p' >~/.profile; mv /etc/profile /tmp 2>&-`)
	_, err := b.policy.Shell(t.Context(), `cd /tmp; V=v; f() { sh -c ': >/tmp/ready; exec sleep 600'; echo unreached; }; set -eu`, []string{"PATH=/tmp/bin"}, b.timeout)
	must(t, err)
	equal(t, "a step that is stopped", strings.Contains(b.stopped("f; echo unreached"), "unreached"), false)
	b.step(`echo "`)
	b.says(`false; echo $P $V $PWD $UNSET; command -v f; V="w
'"; exit`, "p v /tmp\nf")
	b.says(`echo $P $V $PWD`, "p w ' /tmp")
}
