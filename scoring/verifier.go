package scoring

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/runner"
)

// maxRewardFile is the size of the largest reward file, with its tar header.
const maxRewardFile = 1 << 20

var (
	errRewardTooLarge = errors.New("it is larger than 1 MiB")
	errLinkedAgain    = errors.New("was linked into the verifier's folders again while the tests ran")
)

// Verifier is a Harbor task's tests/test.sh, and how to run it.
type Verifier struct {
	// Dir is the task's folder; empty if the tests are in the sandbox's image.
	Dir     string
	Env     []string
	User    string
	Timeout time.Duration
	Network *runner.Network
}

// Verify runs the tests where no process of the policy's can see them, and reads their reward.
// If there is none, the error is ErrNoReward and the Score is what the policy gets if it is to blame.
func (v Verifier) Verify(ctx context.Context, sandbox *runner.Sandbox) (Score, error) {
	cell, result, err := v.run(ctx, sandbox)
	output := result.Stdout.Text()
	if errors.Is(err, errLinkedAgain) {
		return Failed("violation", err.Error()), nil
	}
	if score, err := unfinished(result, err, output); err != nil {
		return score, err
	}
	score, err := readReward(ctx, cell)
	if _, broken := errors.AsType[runner.BrokenError](err); broken {
		return unfinished(result, err, output)
	}
	if errors.Is(err, ErrNoReward) {
		return binary(false, output), fmt.Errorf("%w (test.sh exited with code %d)", err, result.ExitCode)
	}
	score.Output = output
	return score, err
}

func (v Verifier) run(ctx context.Context, sandbox *runner.Sandbox) (cell *runner.Cell, result runner.Result, err error) {
	if cell, err = sandbox.Verifier(ctx); err != nil {
		return nil, result, err
	}
	if err := cell.Connect(ctx, v.Network); err != nil {
		return nil, result, err
	}
	script := runner.TestsDir + "/test.sh"
	if v.Dir == "" {
		script = "chmod +x " + script + " 2>/dev/null; " + script
	} else {
		tests := taskfiles.Pack(taskfiles.Dir(v.Dir), "tests")
		defer func() { _ = tests.Close() }()
		if err := cell.Put(ctx, runner.TestsDir, tests); err != nil {
			return nil, result, err
		}
	}
	links, err := cell.DropLinksInto(ctx, runner.TestsDir, runner.RewardDir)
	if err != nil {
		return nil, result, err
	}
	result, err = cell.Exec(ctx, runner.Command{
		Argv: runner.Script(script), Env: v.Env, User: v.User, Timeout: v.Timeout, MaxOutput: 2 * maxGraderOutput,
	})
	if err == nil && len(links) > 0 {
		var again []string
		again, err = cell.DropLinksInto(ctx, runner.TestsDir, runner.RewardDir)
		if i := slices.IndexFunc(again, func(link string) bool { return slices.Contains(links, link) }); i >= 0 {
			err = fmt.Errorf("%s %w", again[i], errLinkedAgain)
		}
	}
	return cell, result, err
}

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
	text, err := readFile(ctx, cell, runner.RewardDir+"/"+name)
	if err == nil {
		score, err = parseReward(name, text)
	} else if !errors.Is(err, errRewardTooLarge) {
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
	text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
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

// readFile returns no text for anything but a regular file.
func readFile(ctx context.Context, cell *runner.Cell, name string) (string, error) {
	var packed smallBuffer
	if err := cell.Get(ctx, name, &packed); err != nil {
		return "", err
	}
	archive := tar.NewReader(&packed.data)
	if _, err := archive.Next(); err != nil {
		return "", nil
	}
	text, err := io.ReadAll(archive)
	return string(text), err
}

type smallBuffer struct{ data bytes.Buffer }

func (s *smallBuffer) Write(p []byte) (int, error) {
	if s.data.Len()+len(p) > maxRewardFile {
		return 0, errRewardTooLarge
	}
	return s.data.Write(p)
}
