package episodes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/internal/patch"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/runner"
)

const (
	diffName = "workspace.diff"
	// maxDiffFiles bounds the files in a diff, and maxOmissions those that its event names as left out.
	maxDiffFiles, maxOmissions = 5000, 20
)

// workspace returns the folder that the diff is of.
func (ep *Episode) workspace() string {
	return cmp.Or(ep.recipe.Environment.Workspace, ep.snapshot.Workdir())
}

// changedWork returns the files of the workspace that differ from the image's.
func (ep *Episode) changedWork(ctx context.Context) ([]runner.File, error) {
	return ep.box.Changed(ctx, ep.workspace(), runner.Budget{Bytes: ep.keeperFor("").limit, Files: maxDiffFiles})
}

// keepDiff takes the workspace's diff against the task's start, if anything has changed. It may fill half of the cap.
func (ep *Episode) keepDiff(ctx context.Context, k keeper) {
	k.forget(diffName)
	files, err := ep.changedWork(ctx)
	if err != nil {
		k.add(diffName, rankDiff, nil, Artifact{LeftOut: err.Error()})
		return
	}
	changes := sinceStart(ep.box.start.files, files)
	redacted := redactChanges(changes, ep.job.Redactor)
	text, omitted := unifiedDiff(changes, k.limit/2)
	if more := len(omitted) - maxOmissions; more > 0 {
		omitted = append(omitted[:maxOmissions], fmt.Sprintf("and %d more", more))
	}
	if len(text) > 0 || len(omitted) > 0 {
		k.add(diffName, rankDiff, text, Artifact{Redacted: redacted, LeftOut: strings.Join(omitted, "; ")})
	}
}

// sinceStart takes the differences from the image at the start and at the end, and returns those between
// the two. They are not the same where the task's services write to the workspace as they start.
func sinceStart(start, end []runner.File) (changes []runner.File) {
	before := map[string]runner.File{}
	for _, file := range start {
		before[file.Name] = file
	}
	// A file that the end does not list is as in the image again, unless the list is not whole.
	whole := !slices.ContainsFunc(end, func(file runner.File) bool { return file.Name == "." })
	for _, file := range end {
		if first, differed := before[file.Name]; differed {
			file.Was, file.LeftOut = first.Now, cmp.Or(file.LeftOut, first.LeftOut)
			delete(before, file.Name)
		}
		changes = append(changes, file)
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if first := before[name]; whole {
			changes = append(changes, runner.File{Name: name, Was: first.Now, Now: first.Was, LeftOut: first.LeftOut})
		}
	}
	return changes
}

// redactChanges redacts both versions of each file, and reports whether that changed any. In a diff, the
// mark before each line would hide a secret of several lines, or one that a pattern finds at a line's start.
func redactChanges(changes []runner.File, redactor *redact.Redactor) bool {
	s := scrubber{redactor: redactor}
	clean := func(content *runner.Content) *runner.Content {
		if content == nil || redactor == nil {
			return content
		}
		text := string(content.Data)
		s.text(&text)
		return &runner.Content{Mode: content.Mode, Data: []byte(text)}
	}
	for i := range changes {
		file := &changes[i]
		s.text(&file.Name)
		file.Was, file.Now = clean(file.Was), clean(file.Now)
	}
	return s.changed
}

// unifiedDiff writes the changes that fit in limit, taking them in the given order, and names the others.
func unifiedDiff(changes []runner.File, limit int64) (text []byte, omitted []string) {
	sections := map[string][]byte{}
	for _, file := range changes {
		var section []byte
		reason := file.LeftOut
		if reason == "" {
			var err error
			if section, err = patch.Section(file.Name, patchFile(file.Was), patchFile(file.Now)); err != nil {
				reason = err.Error()
			} else if int64(len(section)) > limit {
				reason = runner.OverCap
			}
		}
		switch {
		case reason == "":
			sections[file.Name], limit = section, limit-int64(len(section))
		case file.Name == ".":
			omitted = slices.Insert(omitted, 0, reason)
		default:
			omitted = append(omitted, fmt.Sprintf("%s (%s)", plainPath(file.Name), reason))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		text = append(text, sections[name]...)
	}
	return text, omitted
}

func patchFile(content *runner.Content) *patch.File {
	if content == nil {
		return nil
	}
	return &patch.File{Mode: content.Mode, Data: content.Data}
}
