package episodes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/episodes/agents"
	"github.com/reprise/reprise/episodes/internal/threads"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

// An installed agent owns its loop, and runs in the policy's cell. The episode sees only its calls to the model. Each
// reply is a turn, and each tool call in it a step, whose output is filled in when a later request brings it. The turns
// stay the truth: a new sandbox is brought to the same state by starting the agent again and giving it the same replies.

// Lifecycle events of an agent's episode.
const (
	// agentModel has the name by which the agent knows its model.
	agentModel = "agent_model"
	// agentEnded has its exit code, and agentRefused a request of its that got an error in place of a reply.
	agentEnded   = "agent_ended"
	agentRefused = "agent_refused"
	// agentRemoved names something that was kept from the provider.
	agentRemoved = "removed"
	// AgentTools has the tools of its step's thread from that step on, as in the chat completions API.
	AgentTools = "agent_tools"
)

// agentFailed is the stop reason of an agent that ended by itself with an exit code other than 0.
const agentFailed = "agent_failed"

// agentRun is one run of the agent, for one stage, in one sandbox.
type agentRun struct {
	runner.Agent
	stage   int
	threads threads.Tracker
	// answeredAt is when the agent was last given a turn, by its number.
	answeredAt map[int]time.Time
	began      time.Time
	// removed holds what has had its agentRemoved event.
	removed map[string]bool
}

// checkAgent refuses a task that the settings' agent, if there is one, cannot be given.
func checkAgent(task *datasets.Task, recipe *Recipe, agent *agents.Agent) error {
	switch {
	case agent == nil:
	case recipe.HasUser || recipe.hasUserFiles() || recipe.hasTool(PythonToolset):
		return fmt.Errorf("--agent %s has its own tools and ends with its first reply, so it takes no --user, and no --toolset but bash", agent.Name)
	case !recipe.HasTools():
		return fmt.Errorf("task %q is answered in one reply, and has no sandbox for --agent %s to work in: --toolset bash gives it one", task.ID, agent.Name)
	case len(recipe.Approve) > 0:
		return fmt.Errorf("task %q has actions that need approval, and --agent %s carries out its own", task.ID, agent.Name)
	default:
		for _, server := range recipe.Servers {
			if !agent.Takes(server) {
				return fmt.Errorf("task %q has the MCP server %q (%s), which --agent %s cannot be given", task.ID, server.Name, server.Transport, agent.Name)
			}
		}
	}
	return nil
}

// model returns the policy if it is one that an agent asks, and the episode has an agent.
func (j *Job) model() policy.Model {
	if model, ok := j.Policy.(policy.Model); ok && j.Settings.Agent != nil {
		return model
	}
	return nil
}

// hasAgent reports whether an installed agent carries out the episode's steps, or has.
func (ep *Episode) hasAgent() bool { return ep.job.model() != nil || ep.agentModel != "" }

// inheritAgent refuses to go on from the parent with another agent, or with none where it had one.
func (ep *Episode) inheritAgent() error {
	was, is := ep.parent.Episode.Agent, ""
	onlyState := ep.job.Parent.Regrade || ep.job.Parent.Unscored
	if agent := ep.job.Settings.Agent; agent != nil && (onlyState || ep.job.model() != nil) {
		is = agent.Label()
	}
	if was != is && !onlyState && len(ep.parent.Steps) > 0 {
		const none = "Reprise's own loop"
		return fmt.Errorf("the parent's steps were taken by %s, and %s cannot go on from them", cmp.Or(was, none), cmp.Or(is, none))
	}
	if event := ep.parent.lifecycleEvent(agentModel); event != nil {
		ep.agentModel, ep.row.Agent = event.Detail, was
	}
	return nil
}

// agentRun returns the present stage's run of the agent, and starts it if the sandbox has none.
func (ep *Episode) agentRun(ctx context.Context) (*agentRun, error) {
	if err := ep.openBox(ctx); err != nil {
		return nil, err
	}
	if run := ep.box.agent; run != nil && run.stage == ep.stage {
		return run, nil
	}
	launch, err := ep.agentLaunch()
	if err != nil {
		return nil, err
	}
	run := ep.newAgentRun(ep.stage)
	if len(launch.Files) > 0 {
		err = ep.box.policy.Put(ctx, runner.AgentHome, taskfiles.Shared(launch.Files))
	}
	if err == nil {
		err = run.Start(ctx, ep.box.env(), runner.Command{Argv: launch.Argv, Env: launch.Env, Stdin: launch.Stdin})
	}
	if ep.stage == 0 {
		return run, startFault(err)
	}
	return run, sandboxFault("starting the agent", err)
}

func (ep *Episode) agentLaunch() (launch agents.Launch, err error) {
	if ep.job.Settings.Agent == nil {
		return launch, fmt.Errorf("its steps were taken by %s, which this run does not have", ep.row.Agent)
	}
	brief := agents.Brief{Prompt: ep.recipe.Prompt, URL: runner.ModelURL, Servers: ep.recipe.Servers, Variables: ep.box.policy.Variables(ep.box.env())}
	if model := ep.job.model(); model != nil {
		task := ep.stageTask()
		if brief.Model, brief.Prompt, err = model.Introduce(policy.Brief{Task: task, Prompt: ep.recipe.Prompt}); err != nil {
			return launch, err
		}
	}
	ep.agentModel = cmp.Or(ep.agentModel, brief.Model) // An agent chooses its tools by the name, so a branch keeps its parent's.
	brief.Model = ep.agentModel
	return ep.job.Settings.Agent.Launch(brief)
}

func (ep *Episode) newAgentRun(stage int) *agentRun {
	ep.box.agent = &agentRun{Agent: ep.box.policy.Agent(), stage: stage, began: time.Now(), answeredAt: map[int]time.Time{}, removed: map[string]bool{}}
	return ep.box.agent
}

// findAgent takes up the agent of a sandbox that was restored from the checkpoint of the last of some steps.
func (ep *Episode) findAgent(steps []Step) {
	last := &steps[len(steps)-1]
	if last.Agent == "" || !ep.snapshot.KeepsMemory() {
		return
	}
	run := ep.newAgentRun(ep.stageOf(last))
	for i, step := range steps {
		if step.Stage == last.Stage && (i == 0 || steps[i-1].Turn != step.Turn) {
			run.threads.Add(step.Turn, ep.turns[step.Turn], threads.Place{})
		}
	}
}

// noteAgentModel gives the record its agentModel event, unless it has one.
func (ep *Episode) noteAgentModel() {
	if ep.agentModel != "" && ep.recordSoFar().lifecycleEvent(agentModel) == nil {
		ep.lifecycle(agentModel, ep.agentModel)
	}
}

// agentTimedOut reports whether a time limit has cut one of the present stage's steps short.
func (ep *Episode) agentTimedOut() bool {
	return slices.ContainsFunc(ep.steps, func(s Step) bool { return s.TimedOut && s.Stage == ep.recipe.Declared.Name })
}

// stopAgent ends the agent if it has not ended, and keeps what it printed.
func (ep *Episode) stopAgent(ctx context.Context, run *agentRun) (runner.Result, error) {
	result, err := run.Stop(ctx, ep.agentTimedOut())
	ep.setStep(nil)
	ep.keepAgentOutput(result)
	return result, sandboxFault("stopping the agent", err)
}

func (ep *Episode) keepAgentOutput(result runner.Result) {
	if ep.job.PutArtifact != nil {
		ep.keeperFor("agent").Output("agent/output.txt", result.Stdout)
	}
}
