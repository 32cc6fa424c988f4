package runnertest

import (
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
	"github.com/reprise/reprise/runner/gvisor"
	"github.com/reprise/reprise/snapshots"
)

// These tests are of the guest and the runner, and ask nothing more of a backend than the conformance
// suite does. They run on two backends: one has Linux's kernel, and the other keeps memory in checkpoints.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestGuestInAContainer(t *testing.T) {
	store, err := snapshots.Open(testenv.Cache(t))
	must(t, err)
	backend, err := container.New(container.Config{Store: store, Dir: t.TempDir(), Guest: testenv.Guest(t)})
	must(t, err)
	testGuest(t, Config{Runner: runner.New(backend, store)})
}

func TestGuestOnGVisor(t *testing.T) {
	testenv.Tool(t, "runsc")
	store, err := snapshots.Open(testenv.Cache(t))
	must(t, err)
	backend, err := gvisor.New(gvisor.Config{Store: store, Dir: t.TempDir(), Guest: testenv.Guest(t)})
	must(t, err)
	testGuest(t, Config{Runner: runner.New(backend, store), Heavy: true})
}

func testGuest(t *testing.T, config Config) {
	t.Cleanup(func() { must(t, config.Runner.Close()) })
	config.Image = os.Getenv("REPRISE_TEST_IMAGE")
	s := suite{config}
	for _, test := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"DeepFoldersAreListedCopiedAndRestored", s.deepFolders},
		{"WhatCannotBePackedIsNamed", s.unpackable},
		{"CheckpointThatCannotBeRestoredIsNamed", s.brokenCheckpoints},
		{"CopyReplacesAFolder", s.copying},
		{"ProcessThatTimesOutLeavesTheOthers", s.timeoutOfOne},
		{"ProcessOfAPythonProgramEndsWithIt", s.pythonLeavesNothing},
		{"ProcessOnATerminal", s.terminal},
		{"CallsMayBeConcurrent", s.concurrentCalls},
	} {
		t.Run(test.name, test.run)
	}
}
