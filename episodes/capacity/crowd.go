package capacity

import (
	"fmt"
	"os"
	"runtime"
)

// hostIsCrowded reports whether there are more than two runnable threads for each CPU at this moment.
func hostIsCrowded() bool {
	text, _ := os.ReadFile("/proc/loadavg") // Without it, bursts end on time.
	var average float64
	var runnable int
	_, _ = fmt.Sscanf(string(text), "%f %f %f %d/", &average, &average, &average, &runnable)
	return runnable > 2*runtime.NumCPU()
}
