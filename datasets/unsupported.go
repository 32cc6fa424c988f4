package datasets

import "fmt"

// UnsupportedError refuses a task that is sound, but needs something that no sandbox here can give it.
type UnsupportedError struct {
	// Task is the task's id. Need completes "it needs", as in "a GPU".
	Task, Need string
}

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("task %q needs %s, which Reprise does not offer", e.Task, e.Need)
}
