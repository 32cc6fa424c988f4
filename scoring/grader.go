package scoring

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring/usercode"
)

// graders lists every grader, the most specific first. Each entry returns nil for a task and options
// that it has nothing to say about. Each is defined in a file of its own.
var graders = []func(task *datasets.Task, options Options) *Grader{
	customGrader,
	rubricGrader,
	patchGrader,
	verifierGrader,
	choiceGrader,
	answerGrader,
	programGrader,
	casesGrader,
	inputsGrader,
	functionGrader,
}

// Options are the run's choices about grading. A zero value means the task's own, or the default.
type Options struct {
	// Timeout limits one test program, and VerifierTimeout a task's verifier.
	Timeout, VerifierTimeout time.Duration
	// Multiplier is for a grader's own limits. The task's, and the two above, have been scaled already.
	Multiplier Multiplier
	// Official runs a function and its tests in one process, where the verdict can be forged.
	Official bool
	// Fraction makes the reward the share of tests that pass.
	Fraction bool
	// Source is the user's Python, which defines grade(task, completion).
	Source string
	// Converses says that the policy has tools or a user, HasSandbox that its episode has a sandbox, and UserFiles what lives there.
	Converses, HasSandbox bool
	UserFiles             usercode.Files
	// Rubric has a judge grade the tasks that have no rubric of their own.
	Rubric string
	// Network describes what verifiers can download, on which their outcome may depend.
	Network string
}

// Grader scores attempts at one task. It is safe for concurrent use, and holds no sandbox: it says
// what it Needs, and the episode gets that ready before the policy is asked for anything.
//
// A failure of the policy is a Score of 0, and a failure to grade is an error. Where it could be
// either, Grade returns ErrNoReward beside the Score that the policy gets if it is to blame, and the
// episode decides by grading the task's reference and its untouched start.
type Grader struct {
	// Name is the value of the grading column.
	Name  string
	Needs Needs
	// Rules are those that the task declares. Its Trusts may be relative paths.
	Rules Rules
	// Extra marks a grader that runs beside the task's main one, and only adds its named scores.
	Extra bool
	// Instruct, if set, returns the task's prompt with what the policy must know of the form of its answer.
	Instruct func(prompt string) string
	// Check, if set, is called once before a run, in a sandbox like Grade's. Its error refuses the run.
	Check func(ctx context.Context, sandbox *runner.Sandbox) error
	// Control, if set, is called in each episode before the policy is asked for anything. Its error says
	// that the task cannot be graded here, and is the episode's.
	Control func(ctx context.Context, attempt *Attempt) error
	Grade   func(ctx context.Context, attempt *Attempt) (Score, error)
}

// Needs says what an Attempt must offer a Grader.
type Needs struct {
	Judge   bool
	Sandbox SandboxKind
	// Requires lists what the image of a Python sandbox must have. It is looked for before any policy is asked.
	Requires []Requirement
	// Setup, if set, is a script that is run once in the run's image, and whose files the sandbox then has.
	// SetupName tells it from those of other tasks.
	Setup, SetupName string
	// Image, if set, is the grader's own image, for a Fresh sandbox.
	Image *datasets.Verifier
	// Work lists the paths that are copied from the policy's sandbox into a Fresh one. A relative path
	// starts at the working folder.
	Work []string
	// Exclusions has an entry for each path of Work of which a part is left out.
	Exclusions map[string]*datasets.Exclusion
	// Patch says that a policy may reply with a patch to the Work, in place of acting.
	Patch bool
	// Memory is that of the sandbox, in bytes, unless the run sets it. Zero means the default.
	Memory int64
	// Wants lists what only some replies need of the image. Recorded ones are graded without it, but none is bought.
	Wants []Requirement
}

// SandboxKind says in which sandbox a Grader works.
type SandboxKind int

// The kinds of sandbox.
const (
	// NoSandbox is for a grader that reads only text.
	NoSandbox SandboxKind = iota
	// Python is a new sandbox whose interpreter has Warm loaded.
	Python
	// Fresh is a new sandbox in which no policy has acted.
	Fresh
	// Shared is the policy's own sandbox, with whatever still runs in it.
	Shared
)

// ReadsState reports whether the grader looks at what the policy left in its sandbox.
func (n Needs) ReadsState() bool { return n.Sandbox == Shared || len(n.Work) > 0 }

// Attempt is what a policy did, and the means to look at it. It is valid during one call of Grade.
type Attempt struct {
	// Reply is the policy's final message. CutOff says that a token limit or a filter ended it, and
	// Reasoned that the server returned the model's reasoning apart from it.
	Reply            string
	CutOff, Reasoned bool
	Steps            []Step
	Seed             int64
	// Rules are those of the task, or the strict ones while it is Uncalibrated.
	Rules        Rules
	Uncalibrated bool
	// Calibrating says that this is the reference or the untouched start, on which the Rules are being tried.
	Calibrating bool

	// Messages returns the conversation as a JSON list in the form of the chat completions API.
	Messages func() (json.RawMessage, error)
	// Trajectory makes the record of what the policy did that a task's verifier is shown.
	Trajectory func() (Trajectory, error)
	// InSandbox calls grade with a sandbox of the kind that the grader Needs, and returns its result.
	InSandbox func(ctx context.Context, grade func(*runner.Sandbox) (Score, error)) (Score, error)
	// WithPristine lends a new sandbox at the task's start, for a grader that needs several.
	WithPristine func(ctx context.Context, use func(*runner.Sandbox) error) error
	// WithWork lends the main grader the policy's sandbox, once, beside such a one. An error of use is the policy's.
	WithWork func(ctx context.Context, use func(work, pristine *runner.Sandbox) error) error
	// Has reports whether the image of that sandbox meets a requirement.
	Has func(ctx context.Context, requirement Requirement) (bool, error)
	// Recall returns what compute has returned for the same input and the same snapshot on this host, or calls it.
	Recall func(ctx context.Context, input []byte, compute func() ([]byte, error)) ([]byte, error)
	// Network returns the way out that the run grants to verifiers, and the host's environment
	// variables as a sandbox may know them.
	Network func() (*runner.Network, map[string]string, error)
	// Judge sends one prompt to a model and returns its reply, or ErrTooLong.
	Judge func(ctx context.Context, prompt string) (string, error)
	// Artifacts is nil where nothing is recorded. Graders use it through Keep and the methods beside that.
	Artifacts Artifacts
}

// Step is one call of a tool, or a final reply, as a judge is shown it.
type Step struct {
	Message   string `json:"message,omitempty"`
	Tool      string `json:"tool,omitempty"`
	Arguments string `json:"arguments,omitempty"`
	Output    string `json:"output,omitempty"`
	ExitCode  *int   `json:"exit_code,omitempty"`
	// User is what the simulated user said to a reply.
	User string `json:"user,omitempty"`
	// ByAgent says that an installed agent carried out the step. It may act on a message that calls no tool.
	ByAgent bool `json:"-"`
}

// Choose returns a task's graders, and its prompt with their instructions. The first grader in the
// table that applies gives the reward, and the Extra ones that apply follow it. A task that keeps
// its own instructions is asked the same question whatever grader the run puts in front of its own. But
// a row that the user has given tools or a user, and a grader, is of the user's own environment, and is asked as it is.
func Choose(task *datasets.Task, options Options) (chosen []*Grader, prompt string) {
	var extra []*Grader
	verbatim := task.Verbatim || options.Converses && options.Source != ""
	for _, offer := range graders {
		grader := offer(task, options)
		switch {
		case grader == nil:
			continue
		case grader.Extra:
			extra = append(extra, grader)
		case chosen == nil:
			chosen = append(chosen, grader)
		}
		if grader.Instruct != nil && prompt == "" && !verbatim {
			prompt = grader.Instruct(strings.Trim(task.Prompt, "\n"))
		}
	}
	if chosen != nil {
		chosen = append(chosen, extra...)
	}
	return chosen, cmp.Or(prompt, task.Prompt)
}
