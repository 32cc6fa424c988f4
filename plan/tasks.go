package plan

import (
	"cmp"
	"context"
	"iter"
	"sort"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/lease"
)

// taskRange is tasks at adjacent positions that have the same number of attempts. Most combinations are one taskRange.
type taskRange struct {
	position, tasks, attempts int32
	// first is the number of its first episode among the combination's.
	first int32
}

// positioned is a task with its position in its dataset.
type positioned struct {
	position int
	task     *datasets.Task
}

// spoolDir returns the folder for the rows of large inputs. The system's temporary folder may be in memory, so
// it serves only where the cache is on a shared file system, which is slow and cannot keep a file without a name.
func spoolDir(cache string) string {
	if cache == "" || lease.Mark(cache) != "" {
		return ""
	}
	return cache
}

// addTask numbers the episodes of the task at a position after those that the combination has.
func (c *Combination) addTask(position, attempts int) {
	if n := len(c.ranges) - 1; n >= 0 && int(c.ranges[n].attempts) == attempts && int(c.ranges[n].position+c.ranges[n].tasks) == position {
		c.ranges[n].tasks++
	} else {
		c.ranges = append(c.ranges, taskRange{int32(position), 1, int32(attempts), int32(c.Episodes)})
	}
	c.Tasks++
	c.Episodes += attempts
}

// attempts yields the position of each of the combination's tasks, and its number of attempts.
func (c *Combination) attempts() iter.Seq2[int, int] {
	return func(yield func(position, attempts int) bool) {
		for _, s := range c.ranges {
			for i := range s.tasks {
				if !yield(int(s.position+i), int(s.attempts)) {
					return
				}
			}
		}
	}
}

// locate finds an episode by its number.
func (p *Plan) locate(index int) (combination *Combination, position, attempt int) {
	c := p.Combinations[sort.Search(len(p.Combinations), func(i int) bool { return p.Combinations[i].First+p.Combinations[i].Episodes > index })]
	own := int32(index - c.First)
	s := c.ranges[sort.Search(len(c.ranges), func(i int) bool { return c.ranges[i].first > own })-1]
	return c, int(s.position + (own-s.first)/s.attempts), int((own - s.first) % s.attempts)
}

// task returns the task at a position. Since a task's attempts are adjacent, they share one reading of it.
func (c *Combination) task(position int) (*datasets.Task, error) {
	if last := c.lastRead.Load(); last != nil && last.position == position {
		return last.task, nil
	}
	task, err := c.set.Task(position)
	if err == nil {
		c.lastRead.Store(&positioned{position, task})
	}
	return task, err
}

// EachTask visits the combination's tasks in order, and reads each as it comes to it. It stops at the first error, or when ctx ends.
func (c *Combination) EachTask(ctx context.Context, visit func(*datasets.Task) error) error {
	return c.eachTask(ctx, func(_ int, task *datasets.Task) error { return visit(task) })
}

func (c *Combination) eachTask(ctx context.Context, visit func(position int, task *datasets.Task) error) error {
	for position := range c.attempts() {
		task, err := c.set.Task(position)
		if err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		if err := visit(position, task); err != nil {
			return err
		}
	}
	return nil
}
