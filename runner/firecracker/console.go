package firecracker

import "strings"

const (
	// consoleKept is enough to reach back past the kernel's report of a panic.
	consoleKept  = 16 << 10
	consoleShown = 1500
)

// console keeps the last of what a monitor and its guest print. Read it only after the last Write.
type console struct{ tail []byte }

func (c *console) Write(p []byte) (int, error) {
	c.tail = append(c.tail, p[max(0, len(p)-consoleKept):]...)
	if extra := len(c.tail) - consoleKept; extra > 0 {
		c.tail = c.tail[:copy(c.tail, c.tail[extra:])]
	}
	return len(p), nil
}

// String leaves out the middle of a long text. It ends at the first line of a kernel panic, since the cause comes before it.
func (c *console) String() string {
	text := strings.ReplaceAll(string(c.tail), "\r", "")
	if at := strings.Index(text, "Kernel panic"); at >= 0 {
		line, _, _ := strings.Cut(text[at:], "\n")
		text = text[:at+len(line)]
	}
	if len(text) > consoleShown {
		const gap, half = "\n[...]\n", consoleShown / 2
		text = text[:half-len(gap)] + gap + text[len(text)-half:]
	}
	return strings.TrimSpace(strings.ToValidUTF8(text, ""))
}
