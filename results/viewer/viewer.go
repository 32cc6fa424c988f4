// Package viewer shows runs as web pages. Every page is rendered here, through html/template, so
// what a model wrote is only ever text; the one script keeps pages live and adds keys.
package viewer

import (
	"context"
	"fmt"
	"html/template"
	"iter"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/reprise/reprise/results/export"
)

// Viewer holds what the pages show of some runs. It is safe for concurrent use.
type Viewer struct {
	pages *template.Template

	// mu is held from a refresh until the page is rendered.
	mu   sync.Mutex
	runs []*run
}

// Open reads the runs as they stand. A run that is named twice is shown once.
func Open(ctx context.Context, sources ...*export.Run) (*Viewer, error) {
	v := &Viewer{}
	v.pages = template.Must(template.New("").Funcs(v.functions()).ParseFS(pageFiles, "pages/*.html"))
	for _, source := range sources {
		if slices.ContainsFunc(v.runs, func(r *run) bool { return r.source.Store.Location() == source.Store.Location() }) {
			continue
		}
		r := &run{Name: path.Base(source.Store.Location()), source: source}
		if err := r.refresh(ctx); err != nil {
			return nil, err
		}
		v.runs = append(v.runs, r)
	}
	uses := map[string]int{}
	for _, r := range v.runs {
		uses[r.Name]++
	}
	for _, r := range v.runs {
		if uses[r.Name] > 1 {
			r.Name = r.source.Store.Location()
		}
	}
	return v, nil
}

// refresh brings every run up to date. One that cannot be read keeps what it had, and its pages say why.
func (v *Viewer) refresh(ctx context.Context) {
	for _, r := range v.runs {
		r.Fault = r.refresh(ctx)
	}
}

func (v *Viewer) version() string {
	var version strings.Builder
	for _, r := range v.runs {
		version.WriteString(r.version())
	}
	return version.String()
}

// rows yields every episode, run by run in the order of recording.
func (v *Viewer) rows() iter.Seq[*row] {
	return func(yield func(*row) bool) {
		for _, r := range v.runs {
			for _, list := range [][]*row{r.rows, r.errors} {
				for _, e := range list {
					if !yield(e) {
						return
					}
				}
			}
		}
	}
}

func (v *Viewer) find(id string) (*row, error) {
	for e := range v.rows() {
		if e.ID == id {
			return e, nil
		}
	}
	return nil, notFound(fmt.Sprintf("These runs have no episode %.100q.", id))
}

// groups returns all groups by dataset, policy and variant, and then in the order of their runs.
func (v *Viewer) groups() (groups []*group) {
	for _, r := range v.runs {
		for _, g := range r.groups {
			groups = append(groups, g)
		}
	}
	slices.SortStableFunc(groups, func(a, b *group) int {
		return slices.CompareFunc([]string{a.Dataset, a.Policy, a.Variant}, []string{b.Dataset, b.Policy, b.Variant}, naturally)
	})
	return groups
}

// byDataset divides groups, which are in order, by their dataset.
func byDataset(groups []*group) (sets [][]*group) {
	for i, g := range groups {
		if i == 0 || g.Dataset != groups[i-1].Dataset {
			sets = append(sets, nil)
		}
		sets[len(sets)-1] = append(sets[len(sets)-1], g)
	}
	return sets
}
