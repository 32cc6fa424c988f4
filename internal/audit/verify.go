package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/blob"
)

// Report is the outcome of Verify. The trail is sound if there are no Problems.
type Report struct {
	Records  int       `json:"records"`
	Logs     []Summary `json:"logs"`
	Problems []Problem `json:"problems"`
}

// Summary describes one log.
type Summary struct {
	Name    string `json:"name"`
	Records int    `json:"records"`
	// State is "closed"; "recovered" if its process died and a later one sealed it; "open" if its
	// process still runs or has died since; or "damaged".
	State string `json:"state"`
	Head  string `json:"head"`
}

// Problem is a sign of tampering or damage. Line is 0 if it concerns a whole file.
type Problem struct {
	File  string `json:"file,omitempty"`
	Line  int    `json:"line,omitempty"`
	Cause string `json:"cause"`
}

func (p Problem) String() string {
	switch {
	case p.File == "":
		return p.Cause
	case p.Line == 0:
		return p.File + ": " + p.Cause
	}
	return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Cause)
}

// Verify checks the run's trail, which may be in use. Each of digests is one that Log.Head gave,
// and must be the hash of a sound record. The error is for a folder that cannot be listed.
func (r Run) Verify(ctx context.Context, digests ...string) (Report, error) {
	store, err := blob.Open(ctx, blob.Join(r.Location, folder))
	if err != nil {
		return Report{}, err
	}
	// Heads go first: a log that is being written is never behind its head.
	heads, problems := readHeads(ctx, store)
	v := &verifier{store: store, chains: map[string]*chain{}, problems: append([]Problem{}, problems...)}
	files, err := listLogs(ctx, store)
	if err != nil {
		return Report{}, err
	}
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		v.chains[name] = readChain(ctx, store, name, files[name])
	}
	for _, h := range heads {
		v.check(ctx, h.anchor, headPath(h.Log))
	}
	for _, name := range names {
		if found, err := store.Exists(ctx, headPath(name)); err != nil {
			v.problems = append(v.problems, Problem{File: headPath(name), Cause: err.Error()})
		} else if !found {
			v.problems = append(v.problems, Problem{File: headPath(name), Cause: "the log's head file was removed"})
		}
		for _, other := range v.chains[name].others {
			v.check(ctx, other, name+logSuffix)
		}
	}
	for _, digest := range digests {
		v.find(digest)
	}
	return v.report(), ctx.Err()
}

// listLogs returns the files of each log, in order: NAME.jsonl, or NAME.NUMBER.jsonl for each segment.
func listLogs(ctx context.Context, store blob.Store) (map[string][]string, error) {
	entries, err := store.List(ctx, "")
	files := map[string][]string{}
	for _, entry := range entries {
		if name, _, _ := strings.Cut(entry.Key, "."); name != "" && strings.HasSuffix(entry.Key, logSuffix) && !strings.Contains(entry.Key, "/") {
			files[name] = append(files[name], entry.Key)
		}
	}
	return files, err
}

type verifier struct {
	store    blob.Store
	chains   map[string]*chain
	problems []Problem
}

// check holds a log to what a witness says of it.
func (v *verifier) check(ctx context.Context, a anchor, witness string) {
	c := v.chains[a.Log]
	if a.Records <= 0 || c != nil && c.problem != nil {
		return
	}
	if c == nil || c.reaches(a) != nil {
		// The log may have begun or grown since it was read.
		files, _ := listLogs(ctx, v.store)
		c = readChain(ctx, v.store, a.Log, files[a.Log])
		v.chains[a.Log] = c
	}
	if err := c.reaches(a); err != nil && c.problem == nil {
		c.problem = &Problem{File: a.Log + logSuffix, Cause: fmt.Sprintf("%v, according to %s", err, witness)}
	}
}

func (v *verifier) find(digest string) {
	wanted := strings.ToLower(strings.TrimSpace(digest))
	for _, c := range v.chains {
		if slices.Contains(c.hashes, wanted) {
			return
		}
	}
	v.problems = append(v.problems, Problem{Cause: fmt.Sprintf("no sound record has the digest %q: the trail was cut off or rewritten, or is another run's", digest)})
}

func (v *verifier) report() Report {
	report := Report{Logs: []Summary{}, Problems: v.problems}
	for _, name := range slices.Sorted(maps.Keys(v.chains)) {
		c := v.chains[name]
		if c.problem == nil && len(c.hashes) == 0 {
			c.problem = &Problem{File: name + logSuffix, Cause: "the log was emptied"}
		}
		summary := Summary{Name: name, Records: len(c.hashes), State: "open", Head: c.head()}
		switch {
		case c.problem != nil:
			summary.State = "damaged"
			report.Problems = append(report.Problems, *c.problem)
		case c.last == closed:
			summary.State = "closed"
		case c.last == recovered:
			summary.State = "recovered"
		}
		report.Logs = append(report.Logs, summary)
		report.Records += summary.Records
	}
	if len(report.Logs) == 0 {
		report.Problems = append(report.Problems, Problem{Cause: "there is no audit log"})
	}
	return report
}
