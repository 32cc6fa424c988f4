package viewer

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
)

// pager describes one page of a list. First and Last count from 1.
type pager struct {
	First, Last, Total int
	Previous, Next     string
}

// paged returns the page that the query asks for, or the nearest that exists.
func paged[T any](all []T, query url.Values, size int) ([]T, pager) {
	pages := max(1, (len(all)+size-1)/size)
	page, _ := strconv.Atoi(query.Get("page"))
	page = min(max(page, 1), pages)
	link := func(page int) string {
		if page < 1 || page > pages {
			return ""
		}
		other := maps.Clone(query)
		other.Set("page", strconv.Itoa(page))
		return "?" + other.Encode()
	}
	start, end := (page-1)*size, min(page*size, len(all))
	return all[start:end], pager{start + 1, end, len(all), link(page - 1), link(page + 1)}
}

// menu is a field of a filter.
type menu struct {
	Name, Label, Chosen string
	// Any is what the empty choice is called.
	Any     string
	Options []string
}

// filterMenu offers the values, and keeps a choice that is not among them visible.
func filterMenu(query url.Values, name, label string, values map[string]bool) menu {
	chosen := query.Get(name)
	values[chosen] = true
	delete(values, "")
	return menu{name, label, chosen, "all", slices.SortedFunc(maps.Keys(values), naturally)}
}

// Useful reports whether there is anything to choose.
func (m menu) Useful() bool { return len(m.Options) > 1 }
