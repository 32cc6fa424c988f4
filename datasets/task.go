// Package datasets reads benchmark files and task folders into tasks.
package datasets

import (
	"encoding/json"
	"io/fs"
	"time"

	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/datasets/swebench"
	"github.com/reprise/reprise/datasets/taskfiles"
)

// Dataset is an ordered set of tasks with distinct ids.
type Dataset struct {
	// Name is the file's or folder's name, without extensions.
	Name string
	// Path is the file, folder or pattern that was read.
	Path  string
	Tasks []Task
	// Skipped lists rows that are sound but cannot be graded. Tell the user of them.
	Skipped []Skipped
	// Positions has an entry for each row or folder in order, the skipped ones among them.
	Positions []Identity
}

// Identity holds all by which a sample may name a task.
type Identity struct {
	ID      string
	Aliases []string
	// Keys holds the row's values of KeyNames.
	Keys map[string]string
}

// KeyNames are the fields by which some tools' samples name their task, in place of an id.
var KeyNames = []string{"question_id", "problem_idx", "name"}

// Skipped is a task that was left out of its dataset, such as an APPS problem without tests.
type Skipped struct {
	ID, Reason string
	// Fault is set if the task could not be read, and Options.Tolerate let the dataset do without it.
	Fault error
}

// Task is one problem. At most one of Function, Cases, Program, Answer and Interactive is set, and says
// how the task is graded. A task with none of them needs a grader from the user.
type Task struct {
	ID string
	// Aliases are other ids by which samples may name the task.
	Aliases []string
	// Format names the format that the task was read by.
	Format string
	// Unread names a field with tests that the Format does not read, if the row has one.
	Unread string
	// Prompt is what a policy is shown. Verbatim says that it tells the policy how to answer, so that graders add nothing.
	Prompt   string
	Verbatim bool
	// Messages come before the Prompt in a chat: a system message, and the turns of a few-shot prompt.
	Messages []Message
	// Digest is "QUESTION.TESTS": two short digests, of what is asked and of all that the task is graded by.
	// Neither depends on the task's id, its position, or the kind of file that it came in.
	Digest string
	// Reference is the dataset's own solution, as a completion; empty if it has none.
	Reference string
	// Metadata holds short labels to group results by, such as a difficulty.
	Metadata map[string]string
	// Timeout is the dataset's own limit for one test program or one step.
	Timeout time.Duration
	// Row is the dataset's row as a JSON object; nil for a task folder.
	Row json.RawMessage

	Function    *Function
	Cases       *Cases
	Program     *Program
	Answer      *Answer
	Interactive *Interactive
	// Patch, if set, grades an Interactive task by the changes to its repository. The Reference is then a patch.
	Patch *swebench.Instance
}

// Dir returns the task's own folder, or "" for a task that is a row.
func (t *Task) Dir() string {
	if t.Interactive == nil {
		return ""
	}
	return t.Interactive.Dir
}

// Links returns those through which the task's folder shares files with others.
func (t *Task) Links() taskfiles.Links {
	if t.Interactive == nil {
		return nil
	}
	return t.Interactive.Links
}

// Files returns the files of the task's folder as its sandboxes get them, or nil for a task that is a row.
func (t *Task) Files() fs.FS {
	if t.Dir() == "" {
		return nil
	}
	return t.Interactive.files()
}

// Rubric returns the task's own rubric, or "" if it has none.
func (t *Task) Rubric() string {
	if t.Interactive == nil {
		return ""
	}
	return t.Interactive.Rubric
}

// FunctionName returns the name of the function that the task's tests call, which may be unknown.
// ok is false unless the task is graded by a test program that calls a reply's code.
func (t *Task) FunctionName() (name string, ok bool) {
	if t.Function == nil {
		return "", false
	}
	return t.Function.EntryPoint, true
}

// Checks ranks what a task brings to be graded by.
type Checks int

// The ranks, from least to most.
const (
	NoChecks Checks = iota
	AnAnswer
	Tests
)

// Checks says what the task brings to be graded by.
func (t *Task) Checks() Checks {
	switch {
	case t.Function != nil || t.Cases != nil || t.Program != nil || t.Interactive != nil:
		return Tests
	case t.Answer != nil:
		return AnAnswer
	}
	return NoChecks
}

// Interactive is a task in which a policy acts in a shell, and then a script grades what it did.
type Interactive struct {
	// Dir is the task's folder. It holds tests/, and may hold environment/ and solution/. A row has none.
	Dir string
	// Links are those in Dir, and in what they lead to, through which the task shares files with others.
	Links taskfiles.Links
	// sums has the checksums of the dataset's large shared files, by their paths. It is used only while loading.
	sums map[string][]byte
	// ignored holds the paths in Dir that no sandbox is given.
	ignored map[string]bool
	// Image is the task's docker_image. Dockerfile says that environment/Dockerfile exists.
	Image      string
	Dockerfile bool
	// Upload says that environment/ holds no recipe, but files that belong in the workdir.
	Upload  bool
	Workdir string
	// Compose is environment/docker-compose.yaml, if there is one.
	Compose *compose.Project
	// CPUs, Memory and Disk (in bytes) are zero where the task is silent.
	CPUs         int
	Memory, Disk int64
	Healthcheck  *Healthcheck

	// Build, Act and Verify are the three phases. Build.Env is set in all of them.
	Build, Act, Verify Phase
	// MCPServers give the policy more tools.
	MCPServers []MCPServer
	// SolutionEnv is set for solution/solve.sh.
	SolutionEnv map[string]string
	// Separate asks for grading in a pristine sandbox that is given the workspace or the Artifacts.
	Separate  bool
	Artifacts []string
	// Exclusions has an entry for each of the Artifacts of which a part is left out.
	Exclusions map[string]*Exclusion
	// ServiceFiles are the artifacts that come from Compose services.
	ServiceFiles []ServiceFile
	// Collect lists the commands that write Artifacts, after the policy's last step.
	Collect []Hook
	// Verifier, if set, is the image that Separate grading must run in, in place of the task's own.
	Verifier *Verifier

	// Stages, if there are any, stand in for the task's prompt, tests and solution. The reward is their mean,
	// or with FinalReward the last one's. Stage is the name of the stage whose Task this belongs to, if any.
	Stages      []Stage
	FinalReward bool
	Stage       string

	// Given lists the folders in Dir that have been copied into the workdir, in order, by the time this stage begins.
	Given []string

	// The rest comes from [metadata.reprise].
	Setup, Start []string
	Workspace    string
	Locked       []string
	Approve      []string
	// Trusts lists the paths that the policy may change although the verifier would otherwise get the
	// image's own version. Each is absolute, or relative to the workspace or else the workdir. "/tests"
	// lets programs that are started from the policy's files read the tests.
	Trusts []string
	// Rubric, if set, has a model grade the episode.
	Rubric string
}

// Verifier is an image made for grading. It holds /tests/test.sh already, so tests/ is not copied in.
type Verifier struct {
	// Image is a prebuilt image. If it is empty, tests/Dockerfile is built, with tests/ as its context.
	Image string
	// Parent is the folder that holds that tests/, from the task's own. It is empty unless it is a stage's.
	Parent string
	// Workdir, if set, replaces the image's.
	Workdir string
	// Compose is the docker-compose.yaml in that tests/, if there is one.
	Compose *compose.Project
}

// Phase holds what a task asks for during its build, its policy's turn or its verifier's.
type Phase struct {
	Timeout time.Duration
	User    string
	// Env values may name ${VARIABLES} of the host; they are not expanded here.
	Env map[string]string
	// Hosts is the network that the task asks for: nothing, a list, or "*" for all. Only the
	// person who runs the task can grant it.
	Hosts []string
	// Unstated says that the task is silent about the network, all of which its authors' harness then gives.
	Unstated bool
}

// Hook is a shell command of the task's own.
type Hook struct {
	Command, User string
	// Service is the Compose service to run in, or "" for the policy's.
	Service string
	Timeout time.Duration
}

// Healthcheck is a command that succeeds once the task's services are ready.
type Healthcheck struct {
	Command                        string
	Interval, Timeout, StartPeriod time.Duration
	Retries                        int
}
