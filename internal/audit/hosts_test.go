package audit

import (
	"path/filepath"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

func TestAnotherHostDoesNotSealALiveLog(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var logs []*Log
	for _, view := range []string{testenv.Mount(t, dir), testenv.Mount(t, dir), dir} {
		log, err := Open(t.Context(), Config{Dir: filepath.Join(view, folder)})
		testenv.Must(t, err)
		defer func() { testenv.Must(t, log.Close(t.Context())) }()
		logs = append(logs, log)
	}
	for _, log := range logs {
		if h, err := readHead(t.Context(), log.local, log.name()); err != nil || h.Sealed {
			t.Errorf("%s: sealed %v, %v", log.name(), h.Sealed, err)
		}
	}
}
