package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/snapshots"
)

// PruneOptions say what is to be deleted.
type PruneOptions struct {
	// Parts are some of BulkyParts. With Whole, all of a run goes instead, finished or not.
	Parts []string
	Whole bool
	// OlderThan, if set, spares the runs that have written a file since then.
	OlderThan *time.Duration
	// WithErrors takes a run for finished although a resume would try its errors again.
	WithErrors bool
	// Temporal is as for Status.
	Temporal temporal.Server
	Cache    string
	Log      *slog.Logger
}

// Pruner deletes runs, or their bulky parts, in two steps. Plan only reads. Delete then locks one run,
// makes every check again, and deletes no more than Plan has listed. The caller closes the Pruner.
type Pruner struct {
	PruneOptions

	snapshots *snapshots.Store
	// checkpoints holds those in the cache by their run's id, and derived the locations of the runs that start from it.
	checkpoints map[string][]snapshots.Entry
	derived     map[string][]string
	// going holds, during Plan, the locations of the runs that are to go whole.
	going       map[string]bool
	unreachable map[temporal.Server]error
}

// Pruning is what is to be deleted of one run.
type Pruning struct {
	Run string
	// Whole says that the run itself goes, but for Foreign files and links, which are not its own.
	Whole   bool
	Foreign int
	// Spared is why the run is left alone, and Err why that cannot be told. Files is then empty.
	Spared string
	Err    error
	Files  []PrunedFile

	launch int
	runID  string
}

// PrunedFile is a file of a run, or one of its checkpoints in the cache.
type PrunedFile struct {
	// Part is one of BulkyParts, or empty.
	Part string
	// Key is the path in the run, or with Cached the ID in the cache.
	Key    string
	Cached bool
	Size   int64
}

// NewPruner opens the cache, where the runs' checkpoints are.
func NewPruner(options PruneOptions) (*Pruner, error) {
	store, err := snapshots.Open(options.Cache)
	if err != nil {
		return nil, err
	}
	pr := &Pruner{
		PruneOptions: options, snapshots: store,
		checkpoints: map[string][]snapshots.Entry{}, derived: map[string][]string{}, unreachable: map[temporal.Server]error{},
	}
	entries, err := store.List()
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	for _, entry := range entries {
		if entry.Kind == "checkpoint" && !entry.Retired {
			pr.checkpoints[entry.Label] = append(pr.checkpoints[entry.Label], entry)
		}
	}
	return pr, nil
}

// Close closes the cache.
func (pr *Pruner) Close() error { return pr.snapshots.Close() }

// Plan lists what is to be deleted of the runs at or under each name, in the order in which to delete:
// the newest first, and so rollouts and branches before the runs that they need.
func (pr *Pruner) Plan(ctx context.Context, names []string) ([]*Pruning, error) {
	dirs, all, err := pr.find(ctx, names)
	if err != nil {
		return nil, err
	}
	created := func(p *RunDir) time.Time {
		return cmp.Or(p.Manifest, &plan.Manifest{CreatedAt: time.Unix(1<<40, 0)}).CreatedAt
	}
	slices.SortFunc(dirs, func(a, b *RunDir) int {
		return cmp.Or(created(b).Compare(created(a)), strings.Compare(b.location, a.location))
	})
	pr.going = map[string]bool{}
	defer clear(pr.going)
	for i, p := range dirs {
		pruning := pr.survey(ctx, p)
		all, pr.going[p.location] = append(all, pruning), pruning.Whole
		dirs[i] = nil // Its store has an index of all its episodes by now.
	}
	return all, context.Cause(ctx)
}

// find opens each run once. passed holds those that cannot be opened, and links.
func (pr *Pruner) find(ctx context.Context, names []string) (dirs []*RunDir, passed []*Pruning, err error) {
	found := map[string]*RunDir{}
	for _, name := range names {
		if !blob.IsBucket(name) && isLink(name) {
			passed = append(passed, &Pruning{Run: name, Spared: "it is a link; name the folder that it points to"})
			continue
		}
		runs, err := findRuns(ctx, name)
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("%s: %w", name, err)
		case len(runs) == 0 && pr.OlderThan == nil:
			return nil, nil, refusef("%s is not a run, and holds none", name)
		case len(runs) == 0: // The same command may have deleted it before.
			pr.Log.Warn(name + " is not a run, and holds none")
		}
		for _, run := range runs {
			p, err := locate(ctx, run, pr.Cache)
			if err != nil {
				passed = append(passed, &Pruning{Run: run, Err: err})
				continue
			}
			if found[p.location] = p; p.Manifest != nil && p.Manifest.Origin != nil {
				pr.derived[p.Manifest.Origin.RunID] = append(pr.derived[p.Manifest.Origin.RunID], p.location)
			}
		}
	}
	return slices.Collect(maps.Values(found)), passed, nil
}

func (pr *Pruner) survey(ctx context.Context, p *RunDir) *Pruning {
	pruning := &Pruning{Run: p.name}
	if why, err := pr.choose(ctx, p, pruning); err != nil {
		return &Pruning{Run: p.name, Err: err}
	} else if why != "" {
		return &Pruning{Run: p.name, Spared: why}
	}
	return pruning
}

// choose fills in what is to go of a run, or returns why nothing may.
func (pr *Pruner) choose(ctx context.Context, p *RunDir, pruning *Pruning) (why string, err error) {
	if link := p.linkInside(); link != "" {
		return fmt.Sprintf("its %s is a link", link), nil
	}
	files, err := p.takeInventory(ctx)
	if err != nil {
		return "", err
	}
	if p.Manifest == nil {
		if begun, err := p.blobs.Exists(ctx, tombstoneFile); !begun {
			return "it is no longer there", err
		}
		pruning.takeAll(files)
		return "", nil
	}
	if pr.OlderThan != nil && time.Since(files.active) < *pr.OlderThan {
		return "it was last written to at " + files.active.Local().Format("2006-01-02 15:04"), nil
	}
	if why, err := pr.whyUnderWay(ctx, p); why != "" || err != nil {
		return why, err
	}
	last, err := plan.LastLaunch(ctx, p.blobs)
	if err != nil {
		return "", err
	}
	pruning.runID, pruning.launch = p.Manifest.RunID, last.Number
	if (pr.Whole || slices.Contains(pr.Parts, partCheckpoints)) && pr.original(ctx, p) == "" {
		for _, entry := range pr.checkpoints[p.Manifest.RunID] {
			pruning.Files = append(pruning.Files, PrunedFile{Part: partCheckpoints, Key: entry.ID, Cached: true, Size: entry.Size})
		}
	}
	if !pr.Whole {
		why, err = pr.chooseParts(ctx, p, files, pruning)
	} else if i := slices.IndexFunc(files.rollouts, func(location string) bool { return !pr.going[location] }); i >= 0 {
		why = fmt.Sprintf("its rollout %s stays", files.rollouts[i])
	} else {
		pruning.takeAll(files)
	}
	if why != "" || err != nil || len(pruning.Files) == 0 {
		return why, err
	}
	return pr.whyNeeded(ctx, p)
}

func (pr *Pruner) chooseParts(ctx context.Context, p *RunDir, files *inventory, pruning *Pruning) (why string, err error) {
	if len(pruning.Files) == 0 && !slices.ContainsFunc(pr.Parts, func(part string) bool { return len(files.own[part]) > 0 }) {
		return "", nil
	}
	if why, err := pr.whyUnfinished(ctx, p); why != "" || err != nil {
		return why, err
	}
	keys, unflushed, err := p.Store.SpentJournal(ctx)
	if unflushed > 0 || err != nil {
		return fmt.Sprintf("%d of its episodes are only in its journal; repeat its command to put them in the tables", unflushed), err
	}
	slices.Sort(keys)
	files.own[partJournal] = slices.DeleteFunc(files.own[partJournal], func(entry blob.Entry) bool {
		_, spent := slices.BinarySearch(keys, entry.Key)
		return !spent
	})
	for _, part := range BulkyParts {
		if slices.Contains(pr.Parts, part) {
			pruning.take(part, files)
		}
	}
	return "", nil
}

func (pruning *Pruning) take(part string, files *inventory) {
	for _, entry := range files.own[part] {
		pruning.Files = append(pruning.Files, PrunedFile{Part: part, Key: entry.Key, Size: entry.Size})
	}
}

func (pruning *Pruning) takeAll(files *inventory) {
	pruning.Whole, pruning.Foreign = true, files.foreign
	for _, part := range append([]string{""}, BulkyParts...) {
		pruning.take(part, files)
	}
}
