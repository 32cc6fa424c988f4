// Package access tells who a request to one of our servers is from: the server's owner, the holder
// of a token, or neither.
package access

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"

	"github.com/reprise/reprise/internal/secret"
	"github.com/reprise/reprise/internal/textfile"
)

// The scopes of tokens. One that may run may also read.
const (
	Read = "read"
	Run  = "run"
)

const minToken = 16

// scopes holds them by the digests of their tokens, so that the time of a look-up tells nothing about one.
type scopes map[[sha256.Size]byte]string

// Tokens returns the tokens that are valid now. It is safe for concurrent use, and nil has none.
type Tokens func() scopes

// NewReadToken returns a random token, and the Tokens that let it read.
func NewReadToken() (string, Tokens) {
	token := rand.Text()
	return token, func() scopes { return scopes{sha256.Sum256([]byte(token)): Read} }
}

// ReadTokens reads a file in which each line is a scope and a token. The Tokens follow the file as it
// is replaced, and stay as they were while it is missing or malformed.
func ReadTokens(file string) (Tokens, error) {
	valid, err := readScopes(file)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() { // A pipe can be read only once.
		return func() scopes { return valid }, nil
	}
	var mu sync.Mutex
	var watch secret.Watch
	var failing bool
	return func() scopes {
		mu.Lock()
		defer mu.Unlock()
		if watch.Changed(file) || failing {
			now, err := readScopes(file)
			if err == nil {
				valid = now
			} else if !failing {
				slog.Warn(err.Error() + "; the tokens that it had stay valid")
			}
			failing = err != nil
		}
		return valid
	}, nil
}

func readScopes(file string) (scopes, error) {
	text, err := textfile.ReadAll(file)
	if err != nil {
		return nil, err
	}
	tokens := scopes{}
	for i, line := range strings.Split(string(text), "\n") {
		// No message quotes the line, which holds a secret.
		switch words := strings.Fields(line); {
		case len(words) == 0 || strings.HasPrefix(words[0], "#"):
		case len(words) != 2 || words[0] != Read && words[0] != Run:
			return nil, fmt.Errorf(`%s:%d: a line must be "read TOKEN" or "run TOKEN"`, file, i+1)
		case len(words[1]) < minToken:
			return nil, fmt.Errorf("%s:%d: a token must have at least %d characters", file, i+1, minToken)
		case tokens[sha256.Sum256([]byte(words[1]))] != "":
			return nil, fmt.Errorf("%s:%d: the token is repeated", file, i+1)
		default:
			tokens[sha256.Sum256([]byte(words[1]))] = words[0]
		}
	}
	if len(tokens) == 0 {
		return nil, fmt.Errorf("%s holds no token", file)
	}
	return tokens, nil
}

// Scope returns that of the request's token, or "" if it has no valid one.
func (t Tokens) Scope(r *http.Request) string {
	if t == nil {
		return ""
	}
	// Clients that cannot set a header can still put the token in their URL, as its password.
	_, token, basic := r.BasicAuth()
	if kind, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); !basic && strings.EqualFold(kind, "Bearer") {
		token = bearer
	}
	return t()[sha256.Sum256([]byte(token))]
}
