package guest

import (
	"bufio"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// The guest reads only as much HTTP as it needs to route a request. net/http would make it larger and
// slower to start, and would not pass on a message as it was written.

// maxHead is the most that is read of a message's first line and headers. The host's proxy takes no more.
const maxHead = 128 << 10

var errLongHead = errors.New("the headers are too long")

// httpHead is a message's first line and headers, as they were written, and the empty line if it was reached.
type httpHead struct{ lines []string }

// readHead reads no more than the first line unless isHTTP accepts that.
func readHead(r *bufio.Reader, isHTTP func(line string) bool) (head httpHead, whole bool, err error) {
	var line []byte
	for size := 0; ; {
		piece, err := r.ReadSlice('\n')
		line, size = append(line, piece...), size+len(piece)
		if size > maxHead && (err == nil || err == bufio.ErrBufferFull) {
			err = errLongHead
		} else if err == bufio.ErrBufferFull {
			continue
		}
		text := string(line)
		if line = line[:0]; text != "" {
			head.lines = append(head.lines, text)
		}
		switch {
		case err != nil, len(head.lines) == 1 && !isHTTP(text):
			return head, false, err
		case text == "\r\n" || text == "\n":
			return head, true, nil
		}
	}
}

func (h *httpHead) bytes() []byte { return []byte(strings.Join(h.lines, "")) }

func headerValue(line, name string) (string, bool) {
	have, value, found := strings.Cut(line, ":")
	return strings.TrimSpace(value), found && strings.EqualFold(have, name)
}

func (h *httpHead) header(name string) string {
	for _, line := range h.lines[1:] {
		if value, found := headerValue(line, name); found {
			return value
		}
	}
	return ""
}

// setHeader is for a head that is whole. An empty value only removes the header.
func (h *httpHead) setHeader(name, value string) {
	rest := slices.DeleteFunc(h.lines[1:], func(line string) bool { _, found := headerValue(line, name); return found })
	if h.lines = h.lines[:1+len(rest)]; value != "" {
		h.lines = slices.Insert(h.lines, len(h.lines)-1, name+": "+value+"\r\n")
	}
}

// proxyRequest is the head of a request to a proxy. host is empty for anything else, which is passed on unread.
type proxyRequest struct {
	httpHead
	method, host, port string
	// rest is what follows the port in the first line.
	rest string
}

var requestLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([A-Z-]+) ((?i:http|ws)://)?(?:[^/?@ ]*@)?(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]{1,253}))(?::(\d{1,5}))?((?:[/?][^ ]*)? HTTP/1\.[01]\r?\n)$`)
})

func readProxyRequest(r *bufio.Reader) (*proxyRequest, error) {
	head, whole, err := readHead(r, requestLine().MatchString)
	request := &proxyRequest{httpHead: head}
	if !whole {
		return request, err
	}
	match := requestLine().FindStringSubmatch(head.lines[0])
	if isTunnel := match[1] == "CONNECT"; isTunnel && match[2] == "" && match[5] != "" || !isTunnel && match[2] != "" {
		request.method, request.port, request.rest = match[1], match[5], match[6]
		request.host = strings.TrimSuffix(strings.ToLower(match[3]+match[4]), ".")
		if request.port == "" {
			request.port = "80"
		}
	}
	return request, nil
}

func (r *proxyRequest) isTunnel() bool { return r.method == "CONNECT" }

// isPlain reports whether the connection still carries HTTP after the request.
func (r *proxyRequest) isPlain() bool { return r.host != "" && !r.isTunnel() }

// bodyLength returns false for a body that does not say how long it is.
func (r *proxyRequest) bodyLength() (int64, bool) {
	text := r.header("Content-Length")
	length, err := strconv.ParseInt(text, 10, 64)
	return length, r.header("Transfer-Encoding") == "" && (text == "" || err == nil && length >= 0)
}

// forServer returns the request as its client would have sent it without a proxy, but as the last of its connection.
func (r *proxyRequest) forServer() []byte {
	r.lines[0] = r.method + " /" + strings.TrimPrefix(r.rest, "/")
	r.setHeader("Proxy-Authorization", "")
	r.setHeader("Proxy-Connection", "")
	if r.header("Upgrade") == "" {
		r.setHeader("Connection", "close")
	}
	return r.bytes()
}

// copyResponseHead passes on a response's headers, and tells the client to use its connection no more.
// Its next request may be for another host, and must not reach this server.
func copyResponseHead(w io.Writer, r *bufio.Reader) {
	for {
		head, whole, _ := readHead(r, func(line string) bool { return strings.HasPrefix(line, "HTTP/") })
		status := ""
		if whole {
			_, status, _ = strings.Cut(head.lines[0], " ")
		}
		switched := strings.HasPrefix(status, "101")
		interim := strings.HasPrefix(status, "1") && !switched
		if whole && !interim && !switched {
			head.setHeader("Keep-Alive", "")
			head.setHeader("Proxy-Connection", "")
			head.setHeader("Connection", "close")
		}
		if _, err := w.Write(head.bytes()); err != nil || !interim {
			return
		}
	}
}
