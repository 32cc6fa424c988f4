package viewer

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strings"
)

// A page of the heat map has at most maxTaskRows rows, and fewer if that would pass maxCells.
const (
	maxTaskRows = 100
	maxCells    = 4000
	// maxStripCells is the finest division of a strip.
	maxStripCells = 200
)

// heatMap is the tasks of one dataset against its groups.
type heatMap struct {
	Search  string
	Menus   []menu
	Groups  []*group
	Rows    []heatRow
	Pager   pager
	Dataset string
	// Strips shows, for each group, the tasks of all pages. It is nil if there is one page.
	Strips [][]heatCell
}

type heatRow struct {
	Task  string
	Cells []heatCell
	// mean and spread are over the groups' mean rewards.
	mean, spread float64
}

type heatCell struct {
	// Tally is nil where the group has no episode of the task.
	Tally *tally
	Group *group
}

// Shade is from 0 to 5, and only no reward and a full one get the ends.
func (c heatCell) Shade() int {
	switch mean := per(c.Tally.Sum, c.Tally.N); {
	case mean <= 0:
		return 0
	case mean >= 1:
		return 5
	default:
		return 1 + int(4*mean)
	}
}

var taskOrders = map[string]func(a, b heatRow) int{
	"hardest":      func(a, b heatRow) int { return cmp.Compare(a.mean, b.mean) },
	"easiest":      func(a, b heatRow) int { return cmp.Compare(b.mean, a.mean) },
	"disagreement": func(a, b heatRow) int { return cmp.Compare(b.spread, a.spread) },
}

func (v *Viewer) tasksPage(r *http.Request) (any, error) {
	query := r.URL.Query()
	m := heatMap{Search: query.Get("q")}
	datasets := menu{Name: "dataset", Label: "Dataset"}
	for _, groups := range byDataset(v.groups()) {
		name := groups[0].Dataset
		if datasets.Options = append(datasets.Options, name); m.Groups == nil || name == query.Get("dataset") {
			m.Groups, m.Dataset, datasets.Chosen = groups, name, name
		}
	}
	m.Menus = []menu{datasets, {"sort", "Order", query.Get("sort"), "name", []string{"hardest", "easiest", "disagreement"}}}
	rows := m.matching()
	slices.SortFunc(rows, func(a, b heatRow) int { return naturally(a.Task, b.Task) })
	if order := taskOrders[query.Get("sort")]; order != nil {
		slices.SortStableFunc(rows, order)
	}
	m.Rows, m.Pager = paged(rows, query, min(maxTaskRows, 1+maxCells/(1+len(m.Groups))))
	for i := range m.Rows {
		for _, g := range m.Groups {
			m.Rows[i].Cells = append(m.Rows[i].Cells, heatCell{g.tasks[m.Rows[i].Task], g})
		}
	}
	if len(rows) > len(m.Rows) {
		for _, g := range m.Groups {
			m.Strips = append(m.Strips, strip(g, rows, min(len(rows), maxStripCells, 1+maxCells/len(m.Groups))))
		}
	}
	return m, nil
}

// strip pools a group's attempts at neighbouring tasks into so many cells.
func strip(g *group, rows []heatRow, count int) []heatCell {
	cells := make([]heatCell, count)
	for i := range cells {
		pool := new(tally)
		for _, row := range rows[i*len(rows)/count : (i+1)*len(rows)/count] {
			if task := g.tasks[row.Task]; task != nil {
				pool.N, pool.Sum, pool.Errors = pool.N+task.N, pool.Sum+task.Sum, pool.Errors+task.Errors
			}
		}
		cells[i] = heatCell{pool, g}
	}
	return cells
}

// matching returns a row, without its cells, for each task that the search finds.
func (m *heatMap) matching() (rows []heatRow) {
	seen := map[string]bool{}
	for _, g := range m.Groups {
		for id := range g.tasks {
			if !seen[id] && found(m.Search, id) {
				seen[id], rows = true, append(rows, m.measure(id))
			}
		}
	}
	return rows
}

func (m *heatMap) measure(id string) heatRow {
	sum, scored, least, most := 0.0, 0, math.Inf(1), math.Inf(-1)
	for _, g := range m.Groups {
		if task := g.tasks[id]; task != nil && task.N > 0 {
			mean := task.Sum / float64(task.N)
			sum, scored, least, most = sum+mean, scored+1, min(least, mean), max(most, mean)
		}
	}
	return heatRow{Task: id, mean: sum / float64(max(scored, 1)), spread: max(0, most-least)}
}

func found(search, name string) bool {
	return search == "" || strings.Contains(strings.ToLower(name), strings.ToLower(strings.TrimSpace(search)))
}
