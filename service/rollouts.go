package service

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/plan"
)

// maxRolloutEpisodes limits tasks × n.
const maxRolloutEpisodes = 1 << 16

// RolloutRequest asks for a group of n episodes of each task.
type RolloutRequest struct {
	Dataset string   `json:"dataset,omitempty" doc:"A served dataset. It may be left out if only one is served."`
	TaskIDs []TaskID `json:"task_ids,omitempty" maxItems:"16384" doc:"Tasks of the dataset, each once."`
	Tasks   []Row    `json:"tasks,omitempty" maxItems:"16384" doc:"Rows in any dataset format, in place of task_ids. They run in the dataset's environment."`
	N       int      `json:"n,omitempty" minimum:"1" doc:"Episodes of each task, 1 by default."`
	Seed    *int64   `json:"seed,omitempty"`

	Policy        string `json:"policy" maxLength:"500" doc:"openai:MODEL, anthropic:MODEL, oracle or nop."`
	BaseURL       string `json:"base_url,omitempty" maxLength:"2000" doc:"A server that --allow-model-server names. It is sent no key. By default, that of --base-url."`
	PolicyVersion string `json:"policy_version,omitempty" maxLength:"200" doc:"A label for the episodes. By default, the model's name as its server gives it."`
	Agent         string `json:"agent,omitempty" maxLength:"200" doc:"NAME[@VERSION] of an agent that is installed on the service's host, or none. By default, that of --agent."`
	RolloutSettings

	IdempotencyKey string `json:"idempotency_key,omitempty" maxLength:"200" doc:"A request with a key that has been seen starts nothing, and returns the same rollout."`
}

// RolloutSettings are the only settings that a request may choose. The names are those of run.json.
// No budget may exceed the operator's.
type RolloutSettings struct {
	Temperature    *float64       `json:"temperature,omitempty" minimum:"0" maximum:"100"`
	TopP           *float64       `json:"top_p,omitempty" minimum:"0" maximum:"1"`
	MaxTokens      int            `json:"max_tokens,omitempty" minimum:"1" doc:"Tokens in one reply."`
	MaxSteps       int            `json:"max_steps,omitempty" minimum:"1" doc:"At most the service's --max-steps, if it has one."`
	MaxTotalTokens int64          `json:"max_total_tokens,omitempty" minimum:"1" doc:"Tokens of one episode, input and output."`
	MaxModelTime   Duration       `json:"max_model_time,omitempty" doc:"The time that an episode may wait for its model, as \"30s\" or in seconds."`
	MaxSandboxTime Duration       `json:"max_sandbox_time,omitempty" doc:"The time that an episode's steps may take together."`
	Timeout        Duration       `json:"timeout,omitempty" doc:"The time limit of one step or one test program."`
	Stop           []string       `json:"stop,omitempty" maxItems:"64"`
	Extra          map[string]any `json:"extra,omitempty" doc:"More fields for each request to the model."`
	SystemPrompt   string         `json:"system_prompt,omitempty"`
	PromptTemplate string         `json:"prompt_template,omitempty"`
	Tools          string         `json:"tools,omitempty" enum:"native,fenced"`
}

type rolloutInput struct {
	Key  string `header:"Idempotency-Key" maxLength:"200" doc:"The same as idempotency_key."`
	Body RolloutRequest
}

func (s *Service) startRollout(ctx context.Context, in *rolloutInput) (*body[RolloutStatus], error) {
	request, id := in.Body, newID()
	if key := cmp.Or(in.Key, request.IdempotencyKey); key != "" {
		id = fmt.Sprintf("%.10x", sha256.Sum256([]byte(s.RunID+" "+key)))
	}
	request.IdempotencyKey = ""
	encoded, _ := json.Marshal(request) // It came as JSON.
	record := rolloutRecord{FormatVersion: rolloutVersion, Request: fmt.Sprintf("%x", sha256.Sum256(encoded))}
	record.ID, record.State, record.PolicyVersion = id, stateRunning, request.PolicyVersion

	s.rollouts.starting.Lock()
	defer s.rollouts.starting.Unlock()
	r, err := s.loadRollout(ctx, id)
	if errors.Is(err, fs.ErrNotExist) {
		r, err = s.createRollout(ctx, &request, record)
	}
	if bad, ok := errors.AsType[inputError](err); ok {
		return nil, invalid("%v", bad)
	} else if problem, ok := errors.AsType[huma.StatusError](err); ok {
		return nil, problem
	} else if err != nil {
		return nil, s.rolloutFault(ctx, err)
	}
	now, _ := r.state()
	if now.Request != record.Request {
		return nil, conflict("the idempotency key was used for another request, which is rollout %s", id)
	}
	return &body[RolloutStatus]{now.RolloutStatus}, nil
}

func (s *Service) createRollout(ctx context.Context, request *RolloutRequest, record rolloutRecord) (*rollout, error) {
	if open := s.rollouts.count(); open >= s.Limits.Rollouts {
		return nil, huma.Error429TooManyRequests(fmt.Sprintf("%d rollouts are under way, which is the limit (--max-rollouts)", open))
	}
	// Once this has begun to write, a broken connection must not leave it half done.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*storeTimeout)
	defer cancel()
	defer context.AfterFunc(s.serving, cancel)()
	err := s.planRollout(ctx, request, func(p *plan.Plan) error {
		record.Episodes, record.GroupSize = p.Episodes, p.Spec.Attempts
		return s.Runs.Create(ctx, s.rolloutLocation(record.ID), record.ID, p)
	})
	if err == nil {
		err = s.Audit.Append(audit.Entry{Source: "user", Action: "rollout.start", Parameters: map[string]any{
			"id": record.ID, "episodes": record.Episodes, "policy": request.Policy, "base_url": request.BaseURL, "agent": request.Agent,
		}})
	}
	if err == nil {
		err = s.blobs.Put(ctx, pendingPrefix+record.ID, []byte(record.ID+"\n"))
	}
	if err == nil {
		err = s.saveRollout(ctx, record)
	}
	if err != nil {
		return nil, err
	}
	return s.follow(ctx, record)
}

// planRollout checks a request, and hands its plan to use.
func (s *Service) planRollout(ctx context.Context, request *RolloutRequest, use func(*plan.Plan) error) error {
	run := plan.Request{Policies: []string{request.Policy}, Attempts: max(request.N, 1), Seed: request.Seed, KeepChecks: s.Catalog.Spec.KeepChecks}
	if err := s.checkN(run.Attempts); err != nil {
		return err
	}
	tasks, name, env, err := s.rolloutTasks(request)
	if err != nil {
		return err
	}
	if run.Settings, err = s.rolloutSettings(request, env); err != nil {
		return err
	}
	if err := s.Catalog.chooseAgent(request, env, &run); err != nil {
		return err
	}
	if len(tasks)*run.Attempts > maxRolloutEpisodes {
		return invalid("this would be %d episodes, and the limit of one rollout is %d", len(tasks)*run.Attempts, maxRolloutEpisodes)
	}
	if tasks[0].Files() == nil {
		return env.planRows(ctx, run, s.Catalog.cache, name, tasks, use)
	}
	run.Datasets = env.dataset(name, s.Catalog.sets[name].source, run.Settings)
	for _, task := range tasks {
		run.Tasks = append(run.Tasks, plan.Literal(task.ID))
	}
	p, _, err := run.Plan(ctx, s.Catalog.cache, false)
	if err != nil {
		return inputError{err}
	}
	return use(p)
}

// rolloutTasks returns a request's tasks, with the dataset and the environment that they share.
func (s *Service) rolloutTasks(request *RolloutRequest) (tasks []*datasets.Task, dataset string, env *environment, err error) {
	if (len(request.TaskIDs) == 0) == (len(request.Tasks) == 0) {
		return nil, "", nil, invalid("give either task_ids or tasks")
	}
	var choices []TaskChoice
	for _, id := range request.TaskIDs {
		choices = append(choices, TaskChoice{TaskID: id})
	}
	for _, row := range request.Tasks {
		choices = append(choices, TaskChoice{Task: row})
	}
	seen := map[string]bool{}
	for _, choice := range choices {
		var task servedTask
		if task, dataset, err = s.Catalog.find(request.Dataset, choice); err != nil {
			return nil, "", nil, err
		}
		if seen[task.ID] {
			return nil, "", nil, invalid("task %q is given twice; use n for more episodes of it", task.ID)
		}
		seen[task.ID], tasks, env = true, append(tasks, task.Task), task.env
	}
	return tasks, dataset, env, nil
}

// rolloutSettings lays a request's settings over the operator's. A key goes only to the operator's server.
func (s *Service) rolloutSettings(request *RolloutRequest, env *environment) (plan.Values, error) {
	values := plan.Values{}
	maps.Copy(values, env.settings)
	values.PinUserServer()
	var own string
	_ = json.Unmarshal(values["base_url"], &own) // It stays empty if the operator gave none.
	api, _, _ := strings.Cut(request.Policy, ":")
	switch {
	case request.Policy == "oracle" || request.Policy == "nop":
	case !slices.Contains([]string{"openai", "anthropic"}, api):
		return nil, huma.NewError(http.StatusForbidden, "a request's policy must be openai:MODEL, anthropic:MODEL, oracle or nop")
	case request.BaseURL == "" && own == "":
		return nil, invalid("base_url is missing, and the service has no --base-url")
	case request.BaseURL != "" && request.BaseURL != own:
		if err := s.Access.checkModelServer(request.BaseURL); err != nil {
			return nil, err
		}
		delete(values, "key_env")
		values["no_key"] = []byte("true")
		values["base_url"], _ = json.Marshal(request.BaseURL)
	}
	if err := request.checkSpending(&env.combination.Settings); err != nil {
		return nil, err
	}
	chosen, _ := json.Marshal(request.RolloutSettings) // It came as JSON.
	return values, json.Unmarshal(chosen, &values)
}

func (s *Service) getRollout(ctx context.Context, in *idInput) (*body[RolloutStatus], error) {
	r, err := s.findRollout(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	now, _ := r.state()
	return &body[RolloutStatus]{now.RolloutStatus}, nil
}

func (s *Service) cancelRollout(ctx context.Context, in *idInput) (*body[RolloutStatus], error) {
	r, err := s.findRollout(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	err = r.change(func(record *rolloutRecord) error {
		if record.State != stateRunning {
			return nil
		}
		record.State = stateCancelling
		err := cmp.Or(s.Audit.Append(audit.Entry{Source: "user", Action: "rollout.cancel", Parameters: map[string]string{"id": in.ID}}), s.saveRollout(ctx, *record))
		if err == nil {
			r.cancel()
		}
		return err
	})
	if err != nil {
		return nil, s.rolloutFault(ctx, err)
	}
	for {
		now, changed := r.state()
		if now.ended() {
			return &body[RolloutStatus]{now.RolloutStatus}, nil
		}
		if err := s.await(ctx, changed); err != nil {
			return nil, unavailable(err)
		}
	}
}

// await returns when a rollout has changed, or else why it is no use to wait.
func (s *Service) await(ctx context.Context, changed <-chan struct{}) error {
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.serving.Done():
		return errStopping
	}
}
