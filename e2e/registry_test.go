//go:build fleet

package e2e

import (
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestFleetPullsOnlyOnWorkersAndOutlastsItsRegistry(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	lastPull, registry := f.writeBuiltTasks(1)
	f.write("rows.jsonl", `{"task_id": "f", "prompt": "def f():\n", "canonical_solution": "  return 1", "entry_point": "f", "test": "import math\ndef check(f): assert f()"}`)
	f.env = append(f.env, "REPRISE_CACHE="+f.path("cache"))
	address, flags := registry.Listener.Addr().String(), " --policy oracle --backend container"+f.flags
	f.run(0, "run rows.jsonl --image "+address+"/image0 --detach --out "+f.path("rows")+flags)
	f.run(0, "cancel rows")
	f.run(0, "run tasks --detach --out "+f.path("run")+flags)
	if lastPull.Load() != 0 {
		t.Fatal("the submitting host pulled a layer")
	}

	registry.Close()
	f.worker("--backend container").untilSaid("will try again")
	f.eventually("status names the fault", func() bool { return strings.Contains(f.run(0, "status run").stdout.String(), address) })
	listener, err := net.Listen("tcp", address)
	f.must(err)
	defer func() { _ = listener.Close() }()
	go func() { _ = http.Serve(listener, registry.Config.Handler) }()
	f.run(0, "run tasks --out "+f.path("run")+flags)
	f.allPass("run", 1)
}
