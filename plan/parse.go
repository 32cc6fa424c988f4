package plan

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/reprise/reprise/episodes/approval"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/internal/textfile"
	"github.com/reprise/reprise/runner/egress"
	"github.com/reprise/reprise/scoring"
)

// maxTextFile limits a grader, a rubric and a sweep.
const maxTextFile = 1 << 20

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func text(words []string) (string, error) {
	if words[0] == "" {
		return "", errors.New("is empty")
	}
	return words[0], nil
}

func texts(words []string) ([]string, error) {
	if slices.Contains(words, "") {
		return nil, errors.New("has an empty value")
	}
	return words, nil
}

func oneOf(choices ...string) func([]string) (string, error) {
	return func(words []string) (string, error) {
		if !slices.Contains(choices, words[0]) {
			return "", fmt.Errorf("%q is not %s", words[0], strings.Join(choices, " or "))
		}
		return words[0], nil
	}
}

func boolean(words []string) (bool, error) {
	value, err := strconv.ParseBool(words[0])
	if err != nil {
		return false, fmt.Errorf("%q is not true or false", words[0])
	}
	return value, nil
}

func count[T int | int64](words []string) (T, error) {
	n, err := strconv.ParseInt(words[0], 10, 64)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a whole number of 1 or more", words[0])
	}
	return T(n), nil
}

func between(low, high float64) func([]string) (*float64, error) {
	return func(words []string) (*float64, error) {
		if x, err := strconv.ParseFloat(words[0], 64); err == nil && x >= low && x <= high {
			return &x, nil
		}
		return nil, fmt.Errorf("%q is not a number from %g to %g", words[0], low, high)
	}
}

func multiplier(words []string) (scoring.Multiplier, error) {
	x, err := between(0.001, 1000)(words)
	if err != nil {
		return 0, err
	}
	return scoring.Multiplier(*x), nil
}

// duration reads "90s" or "1m30s". A bare number is seconds.
func duration(words []string) (span, error) {
	d, err := time.ParseDuration(words[0])
	if err != nil {
		d, err = time.ParseDuration(words[0] + "s")
	}
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a time above zero, such as 30s or 5m", words[0])
	}
	return span(d), nil
}

// durationOrNever reads zero as a negative duration, since a zero field means the default.
func durationOrNever(words []string) (span, error) {
	if d, err := time.ParseDuration(words[0]); err == nil && d == 0 {
		return span(-time.Second), nil
	}
	return duration(words)
}

func size(words []string) (int64, error) {
	n, err := units.RAMInBytes(words[0])
	if err != nil || n < 1<<20 || n > 1<<50 {
		return 0, fmt.Errorf("%q is not a size from 1MiB to 1PiB, such as 512MiB or 2G", words[0])
	}
	return n, nil
}

func traffic(words []string) (int64, error) {
	n, err := units.RAMInBytes(words[0])
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%q is not a size above zero, such as 100MiB", words[0])
	}
	return n, nil
}

// sizeOrNone reads zero as a negative size, since a zero field means the default.
func sizeOrNone(words []string) (int64, error) {
	n, err := units.RAMInBytes(words[0])
	if err != nil || n < 0 || n > 4<<30 {
		return 0, fmt.Errorf("%q is not a size from 0 to 4GiB, such as 100MiB", words[0])
	}
	return cmp.Or(n, -1), nil
}

// rules reads a set, in which each word may hold several members between commas.
func rules(words []string) ([]string, error) {
	members := strings.Split(strings.Join(words, ","), ",")
	slices.Sort(members)
	return texts(slices.Compact(members))
}

// secrets, variable and address do not repeat what they refuse: it may be a key that was pasted by mistake.
func secrets(words []string) ([]string, error) {
	for _, word := range words {
		if name, host, _ := strings.Cut(word, "@"); !oneHost(host) || !variableName.MatchString(name) {
			return nil, errors.New("takes NAME@HOST, where NAME is a variable's name and not its value, and HOST is one host, with or without a port")
		}
	}
	return words, nil
}

func variable(words []string) (string, error) {
	if !variableName.MatchString(words[0]) {
		return "", errors.New("takes the name of a variable, not its value")
	}
	return words[0], nil
}

func variables(words []string) ([]string, error) {
	names, err := rules(words)
	for _, name := range names {
		if _, err := variable([]string{name}); err != nil {
			return nil, err
		}
	}
	return names, err
}

func address(words []string) (string, error) {
	u, err := url.Parse(words[0])
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return "", errors.New("is not a URL that starts with http:// or https://")
	}
	if u.User != nil {
		return "", errors.New("holds a user or password, which would be stored with the run; put the key in a variable")
	}
	return words[0], nil
}

func patterns(words []string) ([]string, error) {
	_, err := redact.New(nil, words)
	return words, err
}

func approvalWait(words []string) (span, error) {
	wait, err := duration(words)
	if err == nil && wait > span(approval.MaxWait) {
		err = fmt.Errorf("%q is longer than the limit of %v", words[0], approval.MaxWait)
	}
	return wait, err
}

// oneHost reports whether text names a host, and not a range of them.
func oneHost(text string) bool {
	_, err := egress.ParseRules([]string{text})
	return err == nil && !strings.ContainsAny(text, "*/")
}

func object(words []string) (map[string]any, error) {
	var fields map[string]any
	if err := json.Unmarshal([]byte(words[0]), &fields); err != nil || fields == nil {
		return nil, errors.New(`is not a JSON object, such as {"top_k": 20}`)
	}
	return fields, nil
}

func fileText(words []string) (string, error) {
	data, err := textfile.ReadAll(words[0])
	if err != nil {
		return "", err
	}
	if len(data) > maxTextFile {
		return "", fmt.Errorf("%s is larger than 1 MiB", words[0])
	}
	if strings.TrimSpace(string(data)) == "" {
		return "", fmt.Errorf("%s is empty", words[0])
	}
	return string(data), nil
}
