package workflows

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path"

	"github.com/reprise/reprise/datasets"
)

// Workers leave notes in a run's store of the built environments that they hold. One that gets a
// batch whose environment another holds has the shard offer it to that one first. Notes are only
// hints, so a failure to read or write one is ignored.
const holdersDir = "holders/"

func (s *session) holders(build string) string {
	return fmt.Sprintf("%s%d/%s/", holdersDir, s.ref.Launch, build)
}

// holder returns the queue of a worker that holds a build, if this one doesn't.
func (w *Worker) holder(ctx context.Context, s *session, build string) string {
	if _, held := w.builds.Load(build); held || build == "" || w.config.Fleet == nil {
		return ""
	}
	notes, _ := s.blobs.List(ctx, s.holders(build))
	if len(notes) == 0 {
		return ""
	}
	return path.Base(notes[rand.N(len(notes))].Key)
}

// announceBuild makes it known that this worker has a build, or is about to.
func (w *Worker) announceBuild(ctx context.Context, s *session, build string) {
	if build == "" || w.config.Fleet == nil {
		return
	}
	w.builds.Store(build, true)
	if _, noted := s.noted.LoadOrStore(build, true); !noted {
		_ = s.blobs.Put(ctx, s.holders(build)+w.queue, nil)
	}
}

// announceEarlierBuilds tells a run which of its builds this worker holds from earlier runs.
func (w *Worker) announceEarlierBuilds(ctx context.Context, s *session) {
	for _, combination := range s.plan.Combinations {
		_ = combination.EachTask(ctx, func(task *datasets.Task) error {
			build := combination.BuildKey(task)
			if _, held := w.builds.Load(build); held {
				w.announceBuild(ctx, s, build)
			}
			return nil
		})
	}
}

// dropHolderNotes removes the notes once the launch is over.
func (s *session) dropHolderNotes(ctx context.Context) {
	notes, _ := s.blobs.List(ctx, holdersDir)
	keys := make([]string, len(notes))
	for i, note := range notes {
		keys[i] = note.Key
	}
	_ = s.blobs.Delete(ctx, keys...)
}
