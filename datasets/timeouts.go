package datasets

import (
	"cmp"
	"time"
)

// defaultBuildTimeout is Harbor's limit for a task that sets none.
const defaultBuildTimeout = 10 * time.Minute

// ScaleTimeouts returns a copy of the task with its time limits passed through scale: that of a test program
// or a step, and those of its build, its policy and its verifier. Its stages are tasks of their own, and stay as they are.
func (t *Task) ScaleTimeouts(scale func(time.Duration) time.Duration) *Task {
	task := *t
	task.Timeout = scale(t.Timeout)
	if t.Interactive != nil {
		own := *t.Interactive
		own.Build.Timeout = scale(cmp.Or(own.Build.Timeout, defaultBuildTimeout))
		own.Act.Timeout, own.Verify.Timeout = scale(own.Act.Timeout), scale(own.Verify.Timeout)
		task.Interactive = &own
	}
	return &task
}
