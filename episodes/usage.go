package episodes

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/reprise/reprise/episodes/policy"
)

// cacheWriteFactor is what writing a token to a provider's cache costs, as a multiple of the price of input.
const cacheWriteFactor = 1.25

// Price is in dollars for a million tokens. Its zero value is no price, which differs from a price of nothing.
// As text it is IN,OUT[,CACHED], where cached tokens cost as much as other input by default.
type Price struct {
	known                 bool
	input, output, cached float64
}

// UnmarshalText reads IN,OUT[,CACHED], or no price from an empty text.
func (p *Price) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*p = Price{}
		return nil
	}
	malformed := errors.New("needs IN,OUT or IN,OUT,CACHED in dollars for a million tokens, such as 3,15,0.3")
	var rates []float64
	for word := range strings.SplitSeq(string(text), ",") {
		rate, err := strconv.ParseFloat(strings.TrimSpace(word), 64)
		if err != nil || math.IsNaN(rate) || math.Signbit(rate) || rate > 1e9 {
			return malformed
		}
		rates = append(rates, rate)
	}
	if len(rates) != 2 && len(rates) != 3 {
		return malformed
	}
	*p = Price{known: true, input: rates[0], output: rates[1], cached: append(rates, rates[0])[2]}
	return nil
}

// MarshalText writes all three rates, so that equal prices are equal texts.
func (p Price) MarshalText() ([]byte, error) {
	if !p.known {
		return nil, nil
	}
	var words []string
	for _, rate := range []float64{p.input, p.output, p.cached} {
		words = append(words, strconv.FormatFloat(rate, 'f', -1, 64))
	}
	return []byte(strings.Join(words, ",")), nil
}

// cost is in dollars, and nil without a price.
func (p Price) cost(u policy.Usage) *float64 {
	if !p.known {
		return nil
	}
	input := float64(u.Input-u.Cached-u.CacheWrite) + cacheWriteFactor*float64(u.CacheWrite)
	return new((input*p.input + float64(u.Cached)*p.cached + float64(u.Output)*p.output) / 1e6)
}

// addUsage counts the turns that an episode has paid for.
func (row *Row) addUsage(turns []policy.Turn, settings *Settings) {
	var paid policy.Usage
	for i := range turns {
		paid = paid.Plus(turns[i].Paid())
		row.Retries += turns[i].Retries
	}
	row.InputTokens += paid.Input
	row.OutputTokens += paid.Output
	row.CachedTokens += paid.Cached
	row.ReasoningTokens += paid.Reasoning
	row.Cost = settings.Price.cost(paid)
}
