package validate

import (
	"cmp"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes"
)

// maxUnrecorded bounds those that are listed for one task.
const maxUnrecorded = 20

// Unrecorded is a request that was allowed while downloads were being recorded, and that was not kept.
type Unrecorded struct {
	// Dataset is set if there are several.
	Dataset string `json:"dataset,omitempty"`
	TaskID  string `json:"task_id"`
	download
	Why string `json:"why"`
}

// download is a request as the events have it: Request is its method and path.
type download struct {
	Phase   string `json:"phase"`
	Host    string `json:"host"`
	Request string `json:"request"`
}

func (t *tally) addDownloads(events []episodes.Event) {
	for _, event := range events {
		if event.Decision == "replayed" {
			phase, request, _ := strings.Cut(event.Detail, ": ")
			t.replayed[download{phase, event.Target, request}] = true
		} else if parts := strings.SplitN(event.Detail, ": ", 4); event.Target == episodes.NotRecorded && len(parts) == 4 {
			t.unrecorded[download{Host: parts[0], Phase: parts[1], Request: parts[3]}] = parts[2]
		}
	}
}

// stillUnrecorded leaves out what another try has recorded, as far as a replay of it shows.
func (t *tally) stillUnrecorded(key taskKey) (list []Unrecorded) {
	for d, why := range t.unrecorded {
		if !t.replayed[d] {
			list = append(list, Unrecorded{key.dataset, key.id, d, why})
		}
	}
	slices.SortFunc(list, func(a, b Unrecorded) int {
		return cmp.Or(cmp.Compare(a.Phase, b.Phase), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Request, b.Request))
	})
	return list[:min(len(list), maxUnrecorded)]
}
