package runnertest

import (
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
)

func (s suite) limits(t *testing.T) {
	neighbour := s.start(t)
	neighbour.says(`kept=yes`, "")
	const hog = `x = [b"x" * (16 << 20) for _ in range(512)]`
	for _, test := range []struct {
		name, script, python string
		want                 runner.BrokenError
	}{
		{name: "memory in a step", script: "python3 -c '" + hog + "'", want: "out_of_memory"},
		{name: "memory in a fork", python: hog, want: "out_of_memory"},
		{name: "processes", script: `for i in {1..300}; do sleep 600 & done; wait`, want: "process_limit"},
		{name: "disk", script: `for i in {1..64}; do head -c 4M /dev/zero >/tmp/$i; done`, want: "disk_full"},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := s.start(t)
			var result runner.Result
			var err error
			if test.python != "" {
				result, err = b.Python(t.Context(), runner.Program{Input: []byte(test.python), Timeout: b.patience})
			} else {
				result, err = b.policy.Shell(t.Context(), test.script, nil, b.patience)
			}
			if !errors.Is(err, test.want) || result.TimedOut {
				t.Errorf("got %v (timed out: %v; output %.300q), want %v", err, result.TimedOut, result.Stdout.Text(), test.want)
			}
		})
	}
	neighbour.says(`echo $kept`, "yes")
	s.start(t).says(`echo sound`, "sound")
}

// fairClock runs many more busy programs than there are cores, each needing a part of its limit.
func (s suite) fairClock(t *testing.T) {
	count, rounds, margin := min(16*runtime.NumCPU(), 64), "4000000", time.Duration(6)
	if s.Slow {
		count, rounds, margin = 5, "1000000", 4
	} else if s.Heavy {
		count, margin = count*3/8, 5
	}
	const spin = `
count = 0
for _ in range(int(input())):
    count += 1`
	limit := s.calibrate(t, spin, rounds) * margin
	var boxes []box
	for range count {
		boxes = append(boxes, s.start(t))
	}
	var all sync.WaitGroup
	for _, b := range boxes {
		all.Go(func() {
			result, err := b.Python(t.Context(), runner.Program{Input: []byte(spin), Stdin: []byte(rounds), Timeout: limit})
			if err != nil || result.TimedOut || result.ExitCode != 0 {
				t.Errorf("error %v, timed out %v, exit code %d, charged %v of %v", err, result.TimedOut, result.ExitCode, result.Charged, limit)
			}
		})
	}
	all.Wait()
}

// calibrate returns how long a program takes by itself.
func (s suite) calibrate(t *testing.T, program, input string) time.Duration {
	result, err := s.start(t).Python(t.Context(), runner.Program{Input: []byte(program), Stdin: []byte(input), Timeout: s.patience()})
	must(t, err)
	return max(result.Charged, 300*time.Millisecond)
}
