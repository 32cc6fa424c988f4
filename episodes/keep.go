package episodes

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

const (
	defaultArtifactBytes = 64 << 20
	// maxArtifactFiles bounds the files that are taken from one path.
	maxArtifactFiles = 1000
	// maxKeptOutput is what one message from the guest can hold of a command's output.
	maxKeptOutput = 64 << 20
	// artifactsDir is where a policy, by Harbor's convention, leaves what it wants kept.
	artifactsDir = "/logs/artifacts"
	// artifactWriters is how many of an episode's files are stored at once.
	artifactWriters = 8
)

// The order in which files get room under the cap. Within a rank, the smallest go first.
const (
	rankWhole = iota // Outside the cap.
	rankOutput
	rankDiff
	rankFile
)

// artifactSet holds the files that an episode has taken and not yet stored. They wait in memory until it
// ends, since a second grading or a new sandbox replaces them, and only then is it known which fit.
type artifactSet struct {
	// owner, if set, is the episode in whose place this one is graded, and which gets its files.
	owner *Episode
	// stage begins the names of the files that are taken from now on.
	stage string
	// files holds them by their names, which are not yet plain.
	files map[string]artifactFile
	// stored counts the bytes that have been stored under the cap.
	stored int64
}

// artifactFile is an Artifact with its content, which is nil if it is left out.
type artifactFile struct {
	Artifact
	content []byte
	source  string
	rank    int
}

// keeper adds files to an episode's artifactSet, in the name of the policy or of a grader.
type keeper struct {
	*artifactSet
	source string
	// limit is the cap, and is negative if the run keeps only whole files.
	limit int64
}

// keeper returns nil for an episode that is not recorded.
func (ep *Episode) keeper() scoring.Artifacts {
	if ep.job.PutArtifact == nil {
		return nil
	}
	return ep.keeperFor("verifier")
}

func (ep *Episode) keeperFor(source string) keeper {
	return keeper{&cmp.Or(ep.artifacts.owner, ep).artifacts, source, cmp.Or(ep.job.Settings.ArtifactBytes, defaultArtifactBytes)}
}

// keepsFiles reports whether anything is to be taken from the episode's sandboxes.
func (ep *Episode) keepsFiles() bool {
	return ep.job.PutArtifact != nil && ep.job.Settings.ArtifactBytes >= 0
}

// nameStage keeps the files that are taken from now on apart from those of the task's other stages.
func (ep *Episode) nameStage(name string) {
	if ep.artifacts.stage = ""; name != "" {
		ep.artifacts.stage = "steps/" + name + "/"
	}
}

func (k keeper) add(name string, rank int, content []byte, artifact Artifact) {
	if k.files == nil {
		k.files = map[string]artifactFile{}
	}
	k.files[k.stage+name] = artifactFile{Artifact: artifact, content: content, source: k.source, rank: rank}
}

// forget drops the file of that name, and all beneath it.
func (k keeper) forget(name string) {
	maps.DeleteFunc(k.files, func(kept string, _ artifactFile) bool { return strings.HasPrefix(kept+"/", k.stage+name+"/") })
}

func (k keeper) Whole(name string, content []byte) {
	k.add(name, rankWhole, append([]byte{}, content...), Artifact{})
}

func (k keeper) MaxOutput() int { return int(min(max(k.limit, 0)/4, maxKeptOutput)) }

func (k keeper) Output(name string, output runner.Output) {
	if k.limit < 0 || output.Bytes == 0 {
		return
	}
	if theirs := k.files[k.stage+name]; theirs.rank == rankFile && !bytes.Equal(theirs.content, output.Raw()) {
		k.files[k.stage+name+"~"] = theirs // The verifier has written another of that name.
	}
	var artifact Artifact
	if output = output.Cut(k.MaxOutput()); output.Truncated() {
		artifact.LeftOut = fmt.Sprintf("the middle of %d bytes", output.Bytes)
	}
	k.add(name, rankOutput, output.Raw(), artifact)
}

func (k keeper) Folder(ctx context.Context, name string, cell *runner.Cell, dir string) {
	if k.limit > 0 {
		k.forget(name)
		files, err := cell.Collect(ctx, dir, runner.Budget{Bytes: k.limit, Files: maxArtifactFiles})
		k.addFiles(name, files, err)
	}
}

// addFiles takes what was collected from a path. A failure to collect is only noted: if the sandbox is
// lost or broken, the next request to it says so.
func (k keeper) addFiles(name string, files []runner.File, err error) {
	if err != nil {
		k.add(name, rankFile, nil, Artifact{LeftOut: err.Error()})
	}
	for _, file := range files {
		var content []byte
		artifact, name := Artifact{LeftOut: file.LeftOut}, path.Join(name, file.Name)
		if file.Now != nil {
			artifact.Size = file.Now.Size
		}
		if file.LeftOut == "" && file.Now != nil {
			content = append([]byte{}, file.Now.Data...)
		} else if earlier := k.files[k.stage+name].LeftOut; file.Name == "." && earlier != "" && earlier != file.LeftOut {
			artifact.LeftOut = earlier + "; " + file.LeftOut
		}
		k.add(name, rankFile, content, artifact)
	}
}

// keepWork takes the policy's artifacts and its diff. As in Harbor, that is before any verifier runs.
func (ep *Episode) keepWork(ctx context.Context) {
	if !ep.keepsFiles() {
		return
	}
	k := ep.keeperFor("agent")
	k.forget("artifacts")
	declared := ep.recipe.Artifacts
	if !slices.ContainsFunc(declared, func(name string) bool { return path.Clean(name) == artifactsDir }) {
		declared = append([]string{artifactsDir}, declared...)
	}
	for i, name := range ep.work(scoring.Needs{Work: declared}) {
		budget := runner.Budget{Bytes: k.limit, Files: maxArtifactFiles}
		if exclusion := ep.recipe.Exclusions[declared[i]]; exclusion != nil {
			budget.Exclude = exclusion.String()
		}
		files, err := ep.box.Collect(ctx, name, budget)
		k.addFiles(path.Join("artifacts", name), files, err)
		k.applyCap() // So that many paths take no more memory than two.
	}
	ep.keepServiceFiles(ctx, k)
	ep.keepDiff(ctx, k)
}

// applyCap leaves out the files for which there is no room, and returns the bytes of the others.
func (k keeper) applyCap() (total int64) {
	names := slices.Sorted(maps.Keys(k.files))
	slices.SortStableFunc(names, func(a, b string) int {
		return cmp.Or(k.files[a].rank-k.files[b].rank, len(k.files[a].content)-len(k.files[b].content))
	})
	for _, name := range names {
		file := k.files[name]
		switch size := int64(len(file.content)); {
		case file.content == nil || file.rank == rankWhole:
		case k.stored+total+size > k.limit:
			file.Size, file.content, file.LeftOut = size, nil, runner.OverCap
			k.files[name] = file
		default:
			total += size
		}
	}
	return total
}

// storeArtifacts is called as the episode ends, however it does.
func (ep *Episode) storeArtifacts(ctx context.Context) {
	ep.fault = cmp.Or(ep.flushArtifacts(ctx), ep.fault)
}

// flushArtifacts redacts the files that have been taken, stores those that fit, and makes an event of each.
// If the store fails, an episode that can be run again is not recorded without its files. One that a client
// has played keeps its verdict, and says what it lacks.
func (ep *Episode) flushArtifacts(ctx context.Context) error {
	if len(ep.artifacts.files) == 0 {
		return nil
	}
	k := ep.keeperFor("")
	ep.redactArtifacts()
	k.stored += k.applyCap()
	files := make([]artifactFile, 0, len(k.files))
	for _, name := range slices.Sorted(maps.Keys(k.files)) {
		files = append(files, k.files[name])
	}
	k.files = nil
	var group errgroup.Group
	var begun sync.Map
	group.SetLimit(artifactWriters)
	for i := range files {
		if file := &files[i]; file.content != nil {
			group.Go(func() error {
				digest := ArtifactDigest(file.content)
				put, _ := begun.LoadOrStore(digest, sync.OnceValue(func() error { return ep.job.PutArtifact(ctx, digest, file.content) }))
				err := put.(func() error)()
				if file.Size, file.Digest = int64(len(file.content)), digest; err != nil {
					file.Digest, file.LeftOut = "", ep.job.Redactor.String("it could not be stored: "+err.Error())
				}
				return err
			})
		}
	}
	err := group.Wait()
	for _, file := range files {
		ep.event(file.event(file.source))
	}
	if err == nil || ep.job.Policy == nil && ep.job.Parent == nil {
		return nil
	}
	return runFault(fmt.Errorf("storing the episode's artifacts: %w", err))
}

// redactArtifacts redacts each file and its name, and gives it a plain Path that no other has. The events
// need no more redaction, which could spoil their digests.
func (ep *Episode) redactArtifacts() {
	redactor, files, taken := ep.job.Redactor, ep.artifacts.files, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		if redactor != nil && file.rank != rankDiff { // The diff was made of redacted files.
			if clean := redactor.String(string(file.content)); clean != string(file.content) {
				file.content, file.Redacted = []byte(clean), true
			}
		}
		plain := plainPath(redactor.String(name))
		file.Path, file.LeftOut = plain, redactor.String(file.LeftOut)
		for n := 2; taken[file.Path]; n++ {
			file.Path = fmt.Sprintf("%s~%d", plain, n)
		}
		taken[file.Path], files[name] = true, file
	}
}
