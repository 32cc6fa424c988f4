package container_test

import (
	"testing"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
	"github.com/reprise/reprise/runner/runnertest"
)

func TestInAPod(t *testing.T) {
	t.Parallel()
	runnertest.InAPod(t, func(t testing.TB, dir string) *runner.Runner {
		r, _ := open(t, container.Config{Dir: dir})
		return r
	}, testenv.Image(t))
}
