package service

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/plan"
)

// These bound a request's budgets where the operator has not, and the default is not "no limit".
const (
	maxRequestedSteps   = 1000
	maxRequestedTimeout = time.Hour
)

// Duration is a time above zero, which JSON gives as a flag would, such as "30s", or as a number of seconds.
type Duration time.Duration

func (d *Duration) UnmarshalJSON(data []byte) error {
	var text string
	var seconds float64
	if string(data) == "null" {
		return nil
	} else if json.Unmarshal(data, &seconds) == nil {
		text = fmt.Sprintf("%.9f", seconds)
	} else if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	value, err := time.ParseDuration(text)
	if err != nil {
		value, err = time.ParseDuration(text + "s")
	}
	if err != nil || value <= 0 {
		return fmt.Errorf(`%.100s is not a time above zero, such as "30s" or 30`, data)
	}
	*d = Duration(value)
	return nil
}

// MarshalText gives the form that plan.Values has.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// Schema describes a Duration in the OpenAPI document.
func (Duration) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{OneOf: []*huma.Schema{{Type: huma.TypeString}, {Type: huma.TypeNumber}}}
}

// checkSpending keeps a request within the operator's limits on what an episode may use.
func (r *RolloutSettings) checkSpending(own *plan.Settings) error {
	limits := &own.Episode
	for _, field := range []string{"n", "best_of", "max_tokens", "max_completion_tokens"} {
		if _, given := r.Extra[field]; given {
			return invalid("extra may not set %s", field)
		}
	}
	return cmp.Or(
		checkBudget("max_steps", r.MaxSteps, cmp.Or(limits.MaxSteps, maxRequestedSteps)),
		checkBudget("max_tokens", r.MaxTokens, own.Model.MaxTokens),
		checkBudget("max_total_tokens", r.MaxTotalTokens, limits.MaxTokens),
		checkBudget("max_model_time", time.Duration(r.MaxModelTime), limits.MaxModelTime),
		checkBudget("max_sandbox_time", time.Duration(r.MaxSandboxTime), limits.MaxSandboxTime),
		checkBudget("timeout", time.Duration(r.Timeout), cmp.Or(limits.Timeout, maxRequestedTimeout)),
	)
}

// checkBudget refuses a budget above its limit. A limit of zero is none.
func checkBudget[T int | int64 | time.Duration](name string, asked, limit T) error {
	if limit > 0 && asked > limit {
		return invalid("%s is %v, and the limit is %v (--%s)", name, asked, limit, strings.ReplaceAll(name, "_", "-"))
	}
	return nil
}
