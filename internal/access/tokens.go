// Package access tells who a request to one of our servers is from: the server's owner, the holder
// of a token, or neither.
package access

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

// The scopes of tokens. One that may run may also read.
const (
	Read = "read"
	Run  = "run"
)

const minToken = 16

// Tokens holds scopes by the digests of their tokens, so that the time of a look-up tells nothing about one.
type Tokens map[[sha256.Size]byte]string

// NewReadToken returns a random token, and the Tokens that let it read.
func NewReadToken() (string, Tokens) {
	token := rand.Text()
	return token, Tokens{sha256.Sum256([]byte(token)): Read}
}

// ReadTokens reads a file in which each line is a scope and a token.
func ReadTokens(file string) (Tokens, error) {
	text, err := textfile.ReadAll(file)
	if err != nil {
		return nil, err
	}
	tokens := Tokens{}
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
	// Clients that cannot set a header can still put the token in their URL, as its password.
	_, token, basic := r.BasicAuth()
	if kind, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); !basic && strings.EqualFold(kind, "Bearer") {
		token = bearer
	}
	return t[sha256.Sum256([]byte(token))]
}
