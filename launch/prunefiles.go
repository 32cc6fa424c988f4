package launch

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
)

// The bulky parts of a run.
const (
	partCheckpoints = "checkpoints"
	partLogs        = "logs"
	partJournal     = "journal"
	partInputs      = "inputs"
)

// BulkyParts lists what a prune deletes of a run that stays.
var BulkyParts = []string{partCheckpoints, partLogs, partJournal, partInputs}

const (
	manifestFile = "run.json"
	rolloutFile  = "rollout.json"
	// prunedDir has an object for each part that has been pruned, and the questions of the inputs.
	prunedDir = "pruned/"
	// tombstoneFile stands for run.json while a run is deleted, so that the next prune can finish the work.
	tombstoneFile = ".reprise-deleting"
)

// ownFiles matches the names that Reprise gives a run's files, by their part. A prune touches no other.
var ownFiles = map[string]*regexp.Regexp{
	partCheckpoints: anyOf(`keys/[a-z]+-[^/]+/\d+\.json`, `packs/[0-9a-f]+-[A-Z2-7]+\.zst`),
	partLogs:        anyOf(`logs/[0-9a-f]{32}/\d{6,}`, `temporal/[A-Z2-7]{8}\.sqlite`),
	partJournal:     anyOf(`journal/[^/]+\.batch`),
	partInputs:      anyOf(`inputs/[0-9a-f]{64}`),
	"": anyOf(`(run|rollout)\.json`, `streamed`, `(episodes|steps|events)/(part-\d+|errors)\.parquet`, `manifests/\d+\.manifest`,
		`aside/[^/]+\.batch`, `artifacts/[0-9a-f]{64}`, `(calibrations|open)/.+/\d{6,}`, `damaged/.+\.\d{19}`,
		`audit/(heads/)?\d{8}T\d{6}Z-[^/]+\.(jsonl|jsonl\.new|json)`, `approvals/[a-z2-7]{26}\.json`, `launches/\d+\.json`,
		`environments/[0-9a-f]{32}\.json`, `presence/\d+\.(json|cancel)`, `holders/.+`, `temporal/(address|key\.pem)`,
		`tasks/[^/]+/\d{9}\.jsonl`, `pending/[a-z0-9]{20}`, `pruned/(checkpoints|logs|journal|inputs|[0-9a-f]{64}\.json\.gz)`,
		`\.tmp/(check-)?[A-Z2-7]{26}`),
}

func anyOf(patterns ...string) *regexp.Regexp {
	return regexp.MustCompile(`^(?:` + strings.Join(patterns, "|") + `)$`)
}

// inventory is what lies in a run's folder, apart from its rollouts, its lock and its tombstone.
type inventory struct {
	// own holds the run's files by their part, or under "".
	own map[string][]blob.Entry
	// foreign counts the other files, and all links.
	foreign int
	// rollouts holds the location of each that has a run.json or a tombstone.
	rollouts []string
	// active is when the run last wrote a file. A prune and its readers do not count.
	active time.Time
}

func (p *RunDir) takeInventory(ctx context.Context) (*inventory, error) {
	entries, err := p.blobs.List(ctx, "")
	if err == nil && !blob.IsBucket(p.location) { // A folder lists its unfinished writes only when asked.
		var unfinished []blob.Entry
		unfinished, err = p.blobs.List(ctx, ".tmp/")
		entries = append(entries, unfinished...)
	}
	all := &inventory{own: map[string][]blob.Entry{}}
	for _, entry := range entries {
		part, own := partOf(entry.Key)
		switch {
		case entry.Key == lockFile || entry.Key == tombstoneFile:
		case strings.HasPrefix(entry.Key, plan.RolloutPrefix):
			if marksRun(entry.Key) && strings.Count(entry.Key, "/") == 2 {
				all.rollouts = append(all.rollouts, blob.Join(p.location, path.Dir(entry.Key)))
			}
		case own && p.isRegular(entry.Key):
			all.own[part] = append(all.own[part], entry)
			if entry.Modified.After(all.active) && !strings.HasPrefix(entry.Key, prunedDir) && entry.Key[0] != '.' {
				all.active = entry.Modified
			}
		case !strings.HasPrefix(entry.Key, ".tmp/"):
			all.foreign++
		}
	}
	return all, err
}

func partOf(key string) (part string, own bool) {
	for part, names := range ownFiles {
		if names.MatchString(key) {
			return part, fs.ValidPath(key)
		}
	}
	return "", false
}

func (p *RunDir) isRegular(key string) bool {
	if blob.IsBucket(p.location) {
		return true
	}
	info, err := os.Lstat(filepath.Join(p.location, key))
	return err == nil && info.Mode().IsRegular()
}

func isLink(name string) bool {
	info, err := os.Lstat(filepath.Clean(name))
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

// linkInside returns a link that a prune of the run would have to write or delete through, or "".
func (p *RunDir) linkInside() string {
	for _, name := range []string{manifestFile, lockFile, ".tmp", prunedDir} {
		if !blob.IsBucket(p.location) && isLink(filepath.Join(p.location, name)) {
			return name
		}
	}
	return ""
}

// removeFolders removes the lock, the folders of the run's own names that are empty, the tombstone,
// and lastly the run's folder if nothing else is left there.
func (p *RunDir) removeFolders(ctx context.Context) error {
	if blob.IsBucket(p.location) {
		return p.blobs.Delete(ctx, tombstoneFile)
	}
	p.unlock()
	if err := p.blobs.Delete(ctx, lockFile); err != nil {
		return err
	}
	for top := range strings.FieldsSeq(`.tmp approvals artifacts aside audit calibrations damaged environments episodes events holders
		inputs journal keys launches logs manifests open packs pending presence pruned rollouts steps tasks temporal`) {
		var dirs []string
		_ = filepath.WalkDir(filepath.Join(p.location, top), func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, name)
			}
			return nil
		})
		for _, dir := range slices.Backward(dirs) {
			_ = os.Remove(dir) // It may hold what is not the run's.
		}
	}
	err := p.blobs.Delete(ctx, tombstoneFile)
	_ = os.Remove(p.location)
	return err
}

func marksRun(key string) bool {
	return path.Base(key) == manifestFile || path.Base(key) == tombstoneFile
}

// findRuns returns the names of the runs at or under a folder or a prefix. It follows no link, and
// looks inside a run only for its rollouts.
func findRuns(ctx context.Context, name string) (runs []string, err error) {
	dirs, err := markedDirs(ctx, name)
	for dir := range dirs {
		if !isInsideRun(dir, func(above string) bool { return dirs[above] }) {
			runs = append(runs, strings.TrimSuffix(blob.Join(name, dir), "/."))
		}
	}
	return runs, err
}

// isInsideRun reports whether a folder lies in a run, other than as one of its rollouts or the folder of those.
func isInsideRun(dir string, isRun func(dir string) bool) bool {
	for above := dir; above != "."; {
		if above = path.Dir(above); isRun(above) {
			rollouts := path.Join(above, plan.RolloutPrefix)
			return dir != rollouts && path.Dir(dir) != rollouts
		}
	}
	return false
}

// markedDirs returns folders that hold a run.json or a tombstone, relative to name.
func markedDirs(ctx context.Context, name string) (map[string]bool, error) {
	dirs := map[string]bool{}
	store, err := blob.Open(ctx, name)
	if err != nil {
		return nil, Refuse(err)
	}
	if blob.IsBucket(name) {
		entries, err := store.List(ctx, "")
		for _, entry := range entries {
			if marksRun(entry.Key) && fs.ValidPath(entry.Key) {
				dirs[path.Dir(entry.Key)] = true
			}
		}
		return dirs, err
	}
	if info, err := os.Stat(name); err != nil || !info.IsDir() {
		return nil, nil
	}
	return dirs, fs.WalkDir(os.DirFS(name), ".", func(dir string, entry fs.DirEntry, err error) error {
		switch {
		case dir != "." && errors.Is(err, fs.ErrPermission), errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil || !entry.IsDir():
			return err
		case isInsideRun(dir, func(above string) bool { return dirs[above] }):
			return fs.SkipDir
		}
		for _, marker := range []string{manifestFile, tombstoneFile} {
			if _, err := os.Lstat(filepath.Join(name, dir, marker)); err == nil {
				dirs[dir] = true
			}
		}
		return ctx.Err()
	})
}
