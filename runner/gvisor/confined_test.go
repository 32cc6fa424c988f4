package gvisor_test

import (
	"testing"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner/runnertest"
)

func TestInAPod(t *testing.T) {
	t.Parallel()
	runnertest.InAPod(t, open, testenv.Image(t))
}

func TestInACpuset(t *testing.T) {
	t.Parallel()
	runnertest.InACpuset(t, open, testenv.Image(t))
}
