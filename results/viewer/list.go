package viewer

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/reprise/reprise/episodes"
)

const episodesPerPage = 50

// episodeList is a page of the episodes that a filter lets through.
type episodeList struct {
	// Task is one whole id, and Search a part of a task's or an episode's.
	Task, Search string
	Menus        []menu
	Rows         []*row
	Pager        pager
}

var episodeOrders = map[string]func(a, b *row) int{
	"task": func(a, b *row) int {
		return cmp.Or(naturally(a.Task, b.Task), cmp.Compare(a.Group.Policy, b.Group.Policy), a.Attempt-b.Attempt)
	},
	"time":   func(a, b *row) int { return cmp.Compare(b.TotalMS(), a.TotalMS()) },
	"tokens": func(a, b *row) int { return cmp.Compare(b.Tokens(), a.Tokens()) },
	"steps":  func(a, b *row) int { return cmp.Compare(b.Steps, a.Steps) },
}

// groupFilters are the parameters of the URL that choose groups.
var groupFilters = []struct {
	name, label string
	value       func(*group) string
}{
	{"run", "Run", func(g *group) string { return g.Run.Name }},
	{"dataset", "Dataset", func(g *group) string { return g.Dataset }},
	{"policy", "Policy", func(g *group) string { return g.Policy }},
	{"variant", "Variant", func(g *group) string { return g.Variant }},
}

func allows(wanted, value string) bool { return wanted == "" || wanted == value }

func (v *Viewer) episodesPage(r *http.Request) (any, error) {
	query, groups := r.URL.Query(), v.groups()
	list := episodeList{Task: query.Get("task"), Search: query.Get("q")}
	excluded, stops := map[*group]bool{}, map[string]bool{}
	for _, filter := range groupFilters {
		values := map[string]bool{}
		for _, g := range groups {
			values[filter.value(g)] = true
			excluded[g] = excluded[g] || !allows(query.Get(filter.name), filter.value(g))
		}
		list.Menus = append(list.Menus, filterMenu(query, filter.name, filter.label, values))
	}
	for _, g := range groups {
		for reason := range g.stops {
			stops[reason] = true
		}
	}
	verdict, stop := query.Get("verdict"), query.Get("stop")
	list.Menus = append(list.Menus,
		menu{"verdict", "Verdict", verdict, "all", []string{episodes.Pass, episodes.Fail, episodes.Error}},
		filterMenu(query, "stop", "Stop reason", stops),
		menu{"sort", "Order", query.Get("sort"), "newest", []string{"task", "time", "tokens", "steps"}})
	var rows []*row
	for e := range v.rows() {
		if !excluded[e.Group] && allows(verdict, e.Verdict) && allows(stop, e.Stop) && allows(list.Task, e.Task) &&
			(found(list.Search, e.Task) || len(list.Search) > 7 && found(list.Search, e.ID)) {
			rows = append(rows, e)
		}
	}
	slices.Reverse(rows)
	if order := episodeOrders[query.Get("sort")]; order != nil {
		slices.SortStableFunc(rows, order)
	}
	list.Rows, list.Pager = paged(rows, query, episodesPerPage)
	return list, nil
}
