package scoring

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strconv"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
	"github.com/reprise/reprise/runner"
)

// maxRewardFile is the size of the largest reward file.
const maxRewardFile = 1 << 20

// readReward prefers reward.json to reward.txt, unless only the latter says which number is the reward.
func readReward(ctx context.Context, cell *runner.Cell) (Score, error) {
	named, err := readRewardFile(ctx, cell, "reward.json")
	missing := errors.Is(err, fs.ErrNotExist)
	if _, explicit := named.Scores["reward"]; !missing && !errors.Is(err, ErrCounts) && (err != nil || explicit || len(named.Scores) == 1) {
		return named, err
	}
	plain, plainErr := readRewardFile(ctx, cell, "reward.txt")
	switch {
	case plainErr == nil:
		maps.Copy(plain.Scores, named.Scores)
		return plain, nil
	case !missing && (errors.Is(plainErr, fs.ErrNotExist) || errors.Is(plainErr, ErrNoReward)):
		return named, err
	case errors.Is(plainErr, fs.ErrNotExist):
		return Score{}, fmt.Errorf("%w: there is no reward.json or reward.txt in %s", ErrNoReward, runner.RewardDir)
	}
	return Score{}, plainErr
}

// readRewardFile returns ErrNoReward for a file that is malformed.
func readRewardFile(ctx context.Context, cell *runner.Cell, name string) (score Score, err error) {
	text, err := cell.ReadFile(ctx, runner.RewardDir+"/"+name, maxRewardFile)
	if err == nil {
		score, err = parseReward(name, string(text))
	} else if errors.Is(err, runner.ErrTooLarge) {
		err = errors.New("it is larger than 1 MiB")
	} else {
		return score, err
	}
	if errors.Is(err, ErrCounts) {
		return score, fmt.Errorf("%s: %w", name, err)
	} else if err != nil {
		return Score{}, fmt.Errorf("%w: %s: %v", ErrNoReward, name, err)
	}
	return score, nil
}

func parseReward(name, text string) (Score, error) {
	text = strings.TrimSpace(string(textfile.Decode([]byte(text))))
	if name == "reward.txt" {
		reward, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return Score{}, fmt.Errorf("%.100q is not a number", text)
		}
		return fromJSON(reward)
	}
	var value any
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return Score{}, err
	}
	return fromJSON(value)
}
