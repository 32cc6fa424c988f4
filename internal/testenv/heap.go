package testenv

import "runtime"

// LiveHeap returns how many bytes of the heap are in use after a collection. It is of use only in a test that is not parallel.
func LiveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // Pools are emptied in two.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}
