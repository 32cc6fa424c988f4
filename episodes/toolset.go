package episodes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring/usercode"
)

// The toolsets that are no file.
const (
	BashToolset   = "bash"
	PythonToolset = "python"
)

const (
	// ToolsetListed is the lifecycle event that has the toolsetListing, as JSON.
	ToolsetListed = "toolset"
	// loadTimeout limits the loading of the user's files.
	loadTimeout = 5 * time.Minute
	// undoneNote is the output of a call that was killed. Its sandbox is made again without it.
	undoneNote = "error: the call was killed, and all that it did has been undone"
)

var toolName = regexp.MustCompile(`^[\w-]{1,64}$`)

var pythonTool = Tool{
	Tool: policy.Tool{
		Name: PythonToolset, Parameters: []string{"code"},
		Description: "Run Python code, and get what it prints and the value of its last expression. Names last from call to call.",
		Schema:      json.RawMessage(`{"type":"object","properties":{"code":{"type":"string"}},"required":["code"]}`),
	},
	Run: func(ctx context.Context, box *Box, arguments map[string]string, timeout time.Duration) (Observation, error) {
		result, lost, err := usercode.RunPython(ctx, box.policy, arguments["code"], box.env(), timeout)
		seen, err := observe(result, err)
		if lost {
			seen.Output += "\n[Python has ended, and its names are lost. The next call starts a new one.]"
		}
		return seen, err
	},
}

// addToolsets gives the recipe the run's toolsets and simulated user.
func (r *Recipe) addToolsets(settings *Settings) {
	for _, toolset := range settings.Toolsets {
		switch {
		case toolset.Source != "":
			r.UserFiles.Tools = append(r.UserFiles.Tools, toolset)
		case toolset.Name == PythonToolset:
			r.Tools = append(slices.Clip(r.Tools), pythonTool)
		case !r.hasTool(policy.Bash):
			r.Tools = slices.Concat(shellTools[:len(policy.ShellTools)], r.Tools)
		}
	}
	if r.HasUser = settings.User.Name != ""; settings.User.Source != "" {
		r.UserFiles.User = settings.User
	}
	r.listsTools = len(settings.Toolsets) > 0 || r.hasUserFiles()
}

func (r *Recipe) hasTool(name string) bool {
	return slices.ContainsFunc(r.Tools, func(tool Tool) bool { return tool.Name == name })
}

func (r *Recipe) hasUserFiles() bool {
	return len(r.UserFiles.Tools) > 0 || r.UserFiles.User.Source != ""
}

// toolsetListing is what an episode with toolsets or a user's file has offered its policy, beside the tools of MCP servers.
type toolsetListing struct {
	Tools []policy.Definition `json:"tools"`
	// Files identifies the user's files, and Seed is that of their random module. A branch keeps its parent's, so that it can be replayed.
	Files string `json:"files,omitempty"`
	Seed  int64  `json:"seed"`
}

func (r *Record) toolsetListing() (listing *toolsetListing) {
	if event := r.lifecycleEvent(ToolsetListed); event != nil && json.Unmarshal([]byte(event.Detail), &listing) != nil {
		return nil // It has been redacted.
	}
	return listing
}

// Tools returns those that the episode's policy was offered, and false if the record does not list them. A task
// then had policy.ShellTools, or none.
func (r *Record) Tools() (tools []policy.Tool, listed bool) {
	served, listed := r.serverTools()
	if listing := r.toolsetListing(); listing != nil {
		for _, tool := range listing.Tools {
			tools = append(tools, policy.Tool{Name: tool.Name, Description: tool.Description, Schema: tool.Parameters})
		}
		listed = true
	} else if listed {
		tools = slices.Clone(policy.ShellTools)
	}
	for _, tool := range served {
		tools = append(tools, tool.offered())
	}
	return tools, listed
}

func (r *Recipe) userFilesDigest() string {
	if !r.hasUserFiles() {
		return ""
	}
	files, _ := json.Marshal(r.UserFiles) // They are text.
	return fmt.Sprintf("sha256:%.8x", sha256.Sum256(files))
}

// hasParentsFiles reports whether the user's files are those that the parent's checkpoints have in their memory.
func (ep *Episode) hasParentsFiles() bool {
	return cmp.Or(ep.parent.toolsetListing(), &toolsetListing{}).Files == ep.recipe.userFilesDigest()
}

// listToolsets makes sure that ep.listing is set, if the recipe has one.
func (ep *Episode) listToolsets(ctx context.Context) error {
	if ep.listing != nil || !ep.recipe.listsTools {
		return nil
	}
	if ep.listing = ep.recordSoFar().toolsetListing(); ep.listing != nil {
		return nil
	}
	switch inherited := ep.parent.toolsetListing(); {
	case !ep.recipe.hasUserFiles():
		ep.noteListing(nil, ep.userSeed())
	case ep.box != nil && inherited != nil: // It has come from the parent's checkpoint.
		ep.noteListing(inherited.Tools, inherited.Seed)
	default:
		return ep.openBox(ctx)
	}
	return nil
}

// noteListing sets ep.listing to the recipe's tools, and those of the given ones that the recipe lacks.
func (ep *Episode) noteListing(more []policy.Definition, seed int64) {
	ep.listing = &toolsetListing{Files: ep.recipe.userFilesDigest(), Seed: seed}
	for _, tool := range ep.recipe.Tools {
		if !tool.OracleOnly {
			ep.listing.Tools = append(ep.listing.Tools, policy.Definitions([]policy.Tool{tool.Tool})...)
		}
	}
	for _, tool := range more {
		if !ep.recipe.hasTool(tool.Name) {
			ep.listing.Tools = append(ep.listing.Tools, tool)
		}
	}
	if ep.recordSoFar().lifecycleEvent(ToolsetListed) == nil {
		detail, _ := json.Marshal(ep.listing) // The schemas have been parsed.
		ep.lifecycle(ToolsetListed, string(detail))
	}
}

func (ep *Episode) userSeed() int64 {
	return cmp.Or(ep.listing, ep.parent.toolsetListing(), &toolsetListing{Seed: ep.row.Seed}).Seed
}

// startUserFiles loads the user's files in a sandbox that is at the task's start.
func (ep *Episode) startUserFiles(ctx context.Context) error {
	if !ep.recipe.hasUserFiles() {
		return nil
	}
	files, timeout := ep.recipe.UserFiles, ep.job.Settings.TimeoutMultiplier.Scale(loadTimeout)
	tools, err := ep.box.userCode.Start(ctx, files, rowOf(ep.job.Task), ep.userSeed(), ep.box.env(), timeout)
	if err == nil {
		err = ep.checkFileTools(tools)
	}
	if err != nil || ep.listing != nil {
		return startFault(err)
	}
	definitions := make([]policy.Definition, len(tools))
	for i, tool := range tools {
		definitions[i] = policy.Definition(tool)
	}
	ep.noteListing(definitions, ep.userSeed())
	return nil
}

func (ep *Episode) checkFileTools(tools []usercode.Tool) error {
	refuse := func(format string, arguments ...any) error {
		return &usercode.BugError{What: "loading --toolset", Detail: fmt.Sprintf(format, arguments...)}
	}
	if files := ep.recipe.UserFiles.Tools; len(files) > 0 && len(tools) == 0 {
		return refuse("%s defines no public function", files[0].Name)
	} else if len(tools) > maxServerTools {
		return refuse("it has %d public functions, and the limit is %d", len(tools), maxServerTools)
	}
	taken := map[string]bool{policy.Solve: true, policy.UnknownSolve: true}
	for _, tool := range tools {
		if taken[tool.Name] || ep.recipe.hasTool(tool.Name) {
			return refuse("the name of the function %s is another tool's: rename it", tool.Name)
		} else if !toolName.MatchString(tool.Name) {
			return refuse("the name of the function %s must be at most 64 ASCII letters, digits and underscores", tool.Name)
		}
		taken[tool.Name] = true
	}
	return nil
}

// rowOf returns what the user's files get as task. A task folder has no row, and gives its id, prompt and metadata.
func rowOf(task *datasets.Task) json.RawMessage {
	if task.Row != nil {
		return task.Row
	}
	row, _ := json.Marshal(map[string]any{"task_id": task.ID, "prompt": task.Prompt, "metadata": task.Metadata}) // It is all text.
	return row
}

// fileTools returns the tools of the user's files, as far as they are known.
func (ep *Episode) fileTools() (tools []Tool) {
	for _, listed := range cmp.Or(ep.listing, &toolsetListing{}).Tools {
		if ep.recipe.hasTool(listed.Name) {
			continue
		}
		tools = append(tools, Tool{
			Tool: policy.Tool{Name: listed.Name, Description: listed.Description, Schema: listed.Parameters},
			Run: func(ctx context.Context, box *Box, arguments map[string]string, timeout time.Duration) (Observation, error) {
				return observe(box.userCode.Call(ctx, listed.Name, arguments[wholeArguments], timeout))
			},
		})
	}
	return tools
}

// isUndone reports whether the step is a call that was killed, and so has left no trace.
func (s *Step) isUndone() bool { return s.ExitCode == nil && s.Output == undoneNote }

// undo makes the sandbox again without the last step, whose call took the user's files and their state with it.
// The policy fails if its earlier steps cannot be repeated.
func (ep *Episode) undo(ctx context.Context) error {
	reason := crashed
	if ep.steps[len(ep.steps)-1].TimedOut {
		reason = "timeout"
	}
	ep.closeBox()
	_, obstacle, err := ep.retrace(ctx)
	if obstacle != "" {
		return policyFault(reason, errors.New("a call was killed, and cannot be undone: "+obstacle))
	}
	return cmp.Or(err, ep.openBox(ctx))
}

// checkUserFiles loads the user's files once, and returns their fault. Any other is left for the episodes to meet.
func (ep *Episode) checkUserFiles(ctx context.Context) error {
	if !ep.recipe.hasUserFiles() || ep.recipe.EnvironmentName != "" {
		return nil
	}
	if ready, err := ep.prepareForCheck(ctx); !ready {
		return err
	}
	defer ep.closeBox()
	if err := ep.openBox(ctx); isBug(err) {
		return err
	}
	return nil
}

// openUserCode gives the box the cell of the user's files, with the policy's way out. It comes before the policy's own
// Connect, whose Disconnect then cuts both.
func (b *Box) openUserCode(ctx context.Context, network *runner.Network) (err error) {
	if !b.recipe.hasUserFiles() {
		return nil
	}
	if b.userCode.Cell, err = b.UserCode(ctx); err != nil {
		return err
	}
	return b.userCode.Cell.Connect(ctx, network)
}
