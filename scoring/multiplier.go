package scoring

import "time"

// Multiplier is what a run multiplies time limits by. Zero leaves them alone.
type Multiplier float64

// Scale multiplies a limit. Zero stays zero, and nothing else becomes zero or overflows.
func (m Multiplier) Scale(limit time.Duration) time.Duration {
	const longest = 100 * 365 * 24 * time.Hour
	if m == 0 || limit <= 0 {
		return limit
	}
	return max(time.Millisecond, time.Duration(min(float64(limit)*float64(m), float64(longest))))
}
