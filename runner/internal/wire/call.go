package wire

// MaxAnswer is the longest line, in bytes, with which a resident process may answer a Call.
const MaxAnswer = 4 << 20

// Call writes a line to descriptor 3 of a cell's resident process, and reads one back. The Response has that line as Data,
// and what the process has printed since the last Call as Stdout. If the process ends instead, the Response is Done.
// Stopping the request interrupts the process, and kills it if it then still does not answer.
type Call struct {
	Name string `json:"name"`
	// Start, if set, starts the process where the cell has none of that Name.
	Start     *Command `json:"start,omitempty"`
	Line      []byte   `json:"line"`
	MaxOutput int      `json:"max_output"`
}
