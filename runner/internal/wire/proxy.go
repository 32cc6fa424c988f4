package wire

// Question is the first byte of a stream on which the guest asks whether a request to a proxy's port may go to
// a server in the sandbox. No HTTP request starts with one. After the Port, the stream has a line of the Question,
// the host and the port, with spaces between, then the request's Proxy-Authorization header and an empty line.
// The host answers with the byte StayInside, or with anything else.
type Question byte

const (
	// AskOwnName is for one of the guest's addresses, localhost or the sandbox's own name.
	AskOwnName Question = 1
	// AskListedName is for any other name to which /etc/hosts gives one of the guest's addresses.
	AskListedName Question = 2
)

// The answers to a Question.
const (
	GoOutside byte = iota
	StayInside
)
