package service

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/internal/textfile"
)

// Decoded JSON can take a hundred times the memory of its text, so a limit on bytes is not enough.
// These limit its structure, on every route and in every WebSocket message.
const (
	maxDepth = 200
	// maxItems is the length of the outermost list or object, and of those directly in it.
	maxItems = 16384
	// A body may have one value, and one list or object, for so many bytes of Limits.Body.
	// A field's name counts as a value.
	bytesPerValue, bytesPerContainer = 32, 256

	bodyTimeout = 2 * time.Minute
)

// embeddedJSON matches a JSON string whose text starts with a bracket, or with an escape that may stand for one.
var embeddedJSON = regexp.MustCompile(`^"(\pZ|\\[nrtf])*([[{]|\\u00)`)

// structure counts the parts of the JSON text that is written to it, without decoding any. Write
// fails as soon as a limit is passed. Text that is not JSON is left for the decoder to refuse.
type structure struct {
	// size is the number of bytes in proportion to which values and containers are allowed.
	size int64

	values, containers int64
	depth              int
	// commas counts those in the current list or object of depth 1, and in that of depth 2.
	commas            [2]int
	inString, escaped bool
	// name is the start of the last string of depth 1, and so the field whose value is being read.
	name []byte
}

// inTokens says whether the current list is a step's tokens, which are as many as a model's context
// holds. Only the limit on values applies to those.
func (s *structure) inTokens() bool {
	name := string(s.name)
	return s.depth == 2 && (name == "prompt_token_ids" || name == "completion_token_ids" || name == "logprobs")
}

func (s *structure) Write(text []byte) (int, error) {
	for _, c := range text {
		switch {
		case s.escaped:
			s.escaped = false
		case c == '"':
			s.inString = !s.inString
			if s.inString {
				s.name = s.name[:0]
			}
		case s.inString:
			s.escaped = c == '\\'
			if s.depth == 1 && len(s.name) < 32 {
				s.name = append(s.name, c)
			}
		default:
			if err := s.count(c); err != nil {
				return 0, err
			}
		}
	}
	return len(text), nil
}

// count takes a byte that is outside any string.
func (s *structure) count(c byte) error {
	switch c {
	case '[', '{':
		if s.depth < len(s.commas) {
			s.commas[s.depth] = 0
		}
		s.depth, s.containers, s.values = s.depth+1, s.containers+1, s.values+1
	case ']', '}':
		s.depth = max(s.depth-1, 0)
	case ',', ':':
		s.values++
		if c == ',' && 0 < s.depth && s.depth <= len(s.commas) && !s.inTokens() {
			s.commas[s.depth-1]++
		}
	}
	switch {
	case s.depth > maxDepth:
		return invalid("the JSON is nested more than %d deep", maxDepth)
	case max(s.commas[0], s.commas[1]) >= maxItems:
		return invalid("the JSON has a list or an object of more than %d items, such as samples or tasks: send fewer at a time", maxItems)
	case s.containers*bytesPerContainer > s.size || s.values*bytesPerValue > s.size:
		return invalid("the JSON has more than %d values, or more than %d lists and objects: leave out unused fields, "+
			"send less at a time, or raise --max-body", s.size/bytesPerValue, s.size/bytesPerContainer)
	}
	return nil
}

// newStructure allows at least what the default size does: a small Limits.Body is safe by itself.
func (l *Limits) newStructure() *structure { return &structure{size: max(l.Body, DefaultLimits.Body)} }

// ReadJSON reads a body or a message to its end. If its structure passes a limit, the rest is
// thrown away as it arrives, and the error is a huma.StatusError with 422. The caller limits its size.
func (s *Service) ReadJSON(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.TeeReader(r, s.Limits.newStructure()))
	if err != nil {
		_, _ = io.Copy(io.Discard, r) // Many clients read no answer until they have sent everything.
		return nil, err
	}
	return data, nil
}

// checkEmbedded applies the limits to the JSON that a task's row holds in strings, as APPS holds its
// tests: the dataset's reader decodes that too.
func (l *Limits) checkEmbedded(row []byte) error {
	fields, err := textfile.ParseFields(row)
	if err != nil {
		return err
	}
	for name, value := range fields {
		if !embeddedJSON.Match(value) {
			continue
		}
		if _, err := l.newStructure().Write(fields.Unwrapped(name)); err != nil {
			return fmt.Errorf("%.100q: %w", name, err)
		}
	}
	return nil
}

// checkBody replaces a request's body with a copy that is within all limits.
func (s *Service) checkBody(w http.ResponseWriter, r *http.Request) huma.StatusError {
	if r.ContentLength == 0 {
		return nil
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout)) // The server lifts it at the body's end.
	data, err := s.ReadJSON(http.MaxBytesReader(w, r.Body, s.Limits.Body))
	if problem, ok := errors.AsType[huma.StatusError](err); ok {
		return problem
	} else if errors.As(err, new(*http.MaxBytesError)) {
		return s.tooLarge()
	} else if err != nil {
		return huma.Error408RequestTimeout("the body did not arrive: " + err.Error())
	}
	r.Body = io.NopCloser(bytes.NewBuffer(data))
	return nil
}

func (s *Service) tooLarge() huma.StatusError {
	return huma.NewError(http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is larger than the limit of %d bytes (--max-body)", s.Limits.Body))
}
