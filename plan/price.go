package plan

import (
	"errors"

	"github.com/reprise/reprise/episodes"
)

func price([]string) (episodes.Price, error) { return episodes.Price{}, errors.ErrUnsupported }
