package fence

import (
	"cmp"
	"regexp"
	"strings"
)

// hereOperator matches the start of a here-document. One of its groups is the delimiter.
var hereOperator = regexp.MustCompile(`(?:^|[^<])<<-?[ \t]*(?:'([^']+)'|"([^"]+)"|\\?([A-Za-z_][\w.-]*))`)

// hereDocuments follows the here-documents in the shell blocks of a text, which is read line by line.
type hereDocuments struct {
	text string
	// pending holds the delimiters of the documents that have started and not ended.
	pending []string
	// lastSeen maps each line, trimmed, to the length of the text from its last occurrence on. It is made when first needed.
	lastSeen map[string]int
}

// open notes the documents that a command starts, given how many bytes follow it. Without a line that
// ends it, what looks like one is a shift or a quotation, or else would swallow the rest of the text.
func (h *hereDocuments) open(command string, remaining int) {
	if !strings.Contains(command, "<<") {
		return
	}
	if h.lastSeen == nil {
		h.lastSeen = map[string]int{}
		left := len(h.text)
		for line := range strings.Lines(h.text) {
			h.lastSeen[strings.TrimSpace(line)] = left
			left -= len(line)
		}
	}
	for _, match := range hereOperator.FindAllStringSubmatch(command, -1) {
		delimiter := cmp.Or(match[1:]...)
		if left, found := h.lastSeen[delimiter]; found && left <= remaining {
			remaining = left - 1 // The next document follows this one.
			h.pending = append(h.pending, delimiter)
		}
	}
}

// holds reports whether the next line is part of a document, or ends one.
func (h *hereDocuments) holds(line string) bool {
	if len(h.pending) == 0 {
		return false
	}
	if strings.TrimSpace(line) == h.pending[0] {
		h.pending = h.pending[1:]
	}
	return true
}
