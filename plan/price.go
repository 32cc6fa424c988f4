package plan

import (
	"errors"

	"github.com/reprise/reprise/episodes"
)

func price(words []string) (p episodes.Price, err error) {
	if words[0] == "" {
		return p, errors.New("cannot be empty")
	}
	err = p.UnmarshalText([]byte(words[0]))
	return p, err
}
