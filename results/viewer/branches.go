package viewer

import (
	"cmp"
	"net/http"
	"slices"
)

const (
	treesPerPage = 20
	// maxChildren limits the branches shown of one episode.
	maxChildren = 200
)

// node is an episode, and those that branched from it.
type node struct {
	ID string
	// Row is nil for a parent that is in none of the runs.
	Row   *row
	Forks []fork
	More  int
}

// fork is the branches that left at one step.
type fork struct {
	Step     *int
	Passes   int
	Children []node
}

type forest struct {
	Trees []node
	Pager pager
}

func (v *Viewer) branchesPage(r *http.Request) (any, error) {
	children, rows := map[string][]*row{}, map[string]*row{}
	var parents []string
	for e := range v.rows() {
		if e.Parent != "" && rows[e.ID] == nil {
			if children[e.Parent] == nil {
				parents = append(parents, e.Parent)
			}
			rows[e.ID], children[e.Parent] = e, append(children[e.Parent], e)
		}
	}
	// Each episode has one parent, so no walk down from these roots can meet a cycle.
	roots := slices.DeleteFunc(parents, func(id string) bool { return rows[id] != nil })
	for e := range v.rows() {
		if children[e.ID] != nil && rows[e.ID] == nil {
			rows[e.ID] = e
		}
	}
	var f forest
	roots, f.Pager = paged(roots, r.URL.Query(), treesPerPage)
	for _, id := range roots {
		f.Trees = append(f.Trees, grow(id, rows, children))
	}
	return f, nil
}

func grow(id string, rows map[string]*row, children map[string][]*row) node {
	step := func(e *row) int { return *cmp.Or(e.ParentStep, new(-1)) }
	branches := children[id]
	slices.SortStableFunc(branches, func(a, b *row) int {
		return cmp.Or(step(a)-step(b), cmp.Compare(a.Group.Policy, b.Group.Policy), a.Attempt-b.Attempt)
	})
	n := node{ID: id, Row: rows[id], More: max(0, len(branches)-maxChildren)}
	for i, e := range branches[:len(branches)-n.More] {
		if i == 0 || step(e) != step(branches[i-1]) {
			n.Forks = append(n.Forks, fork{Step: e.ParentStep})
		}
		last := &n.Forks[len(n.Forks)-1]
		last.Children = append(last.Children, grow(e.ID, rows, children))
		if e.Reward != nil && *e.Reward >= 1 {
			last.Passes++
		}
	}
	return n
}
