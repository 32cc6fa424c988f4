package runnertest

import (
	"strings"
	"testing"
)

// shellKeepsStateOverSimpleSteps checks that no change of state hides in a step that looks as if it only ran programs.
func (s suite) shellKeepsStateOverSimpleSteps(t *testing.T) {
	b := s.start(t)
	b.step(`echo 'V=late' >~/.bashrc`)
	s.restore(t, b.checkpoint()).says(`echo $V`, "")

	b.step(`cd /tmp; printf '#!/bin/sh\nkill -9 $PPID\n' >end; chmod +x end; f() { V=function; }; alias a=V=alias`)
	for _, test := range []struct{ script, want string }{
		{`f`, "function"},
		{`true | true; a`, "alias"},
		{"echo 'x;' \\' && V=list", "list"},
		{`true >&2; 2>&1 export V=redirected`, "redirected"},
		{`"expor"t V=quoted`, "quoted"},
		{`echo "$((V=7))"`, "7"},
		{`trap V=trap USR1`, "7"},
		{`sh -c 'kill -USR1 $PPID'`, "trap"},
	} {
		b.step(test.script)
		if !strings.HasPrefix(test.script, "trap") {
			b.step(`./end`)
		}
		b.says(`echo $V`, test.want)
	}
}
