package plan

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/agents"
	"github.com/reprise/reprise/episodes/approval"
	"github.com/reprise/reprise/episodes/policy"
)

// Settings are all the choices for the episodes of one policy in one variant.
type Settings struct {
	Episode episodes.Settings
	Model   policy.Options
	// Agent is the ID of the agent in Episode, once a plan has pinned it.
	Agent string
	// Judge is the policy that grades by a rubric, and JudgeModel its options.
	Judge      string
	JudgeModel policy.Options
	// UserModel has the server of a model that plays the user.
	UserModel policy.Options
	// Env names the host variables that tasks may use.
	Env []string
	// Redact holds patterns to take out of stored text.
	Redact   []string
	Approval approval.Options
}

// Known lists every setting.
var Known = new(Settings).table()

// table binds every setting to its field of s. A line here gives the flag, the REPRISE_ environment
// variable, the key in a sweep, the entry in run.json and in the settings column, and the check when
// a run is resumed.
func (s *Settings) table() []Setting {
	return []Setting{
		define(&s.Episode.Image, "image", text, "base `image`: a registry reference, an archive, a folder with a Dockerfile or a root file system, or \"host\""),
		define((*span)(&s.Episode.Timeout), "timeout", duration, "`time` limit of one test program or one step (default: the dataset's own)"),
		define((*span)(&s.Episode.VerifierTimeout), "verifier-timeout", duration, "`time` limit of a task's verifier (default: the task's own)"),
		define(&s.Episode.TimeoutMultiplier, "timeout-multiplier", multiplier,
			"`number` that multiplies the time limits of a task's build, policy, steps, verifier and tests (default 1)"),
		define(&s.Episode.Memory, "memory", size, "memory `size` of a sandbox, such as 512MiB"),
		define(&s.Episode.Disk, "disk", size, "`size` of what a sandbox may write"),
		define(&s.Episode.CPUs, "cpus", count[int], "`number` of CPUs of a sandbox"),
		define(&s.Episode.Processes, "processes", count[int], "`number` of processes that a sandbox may hold"),
		define(&s.Episode.MaxSteps, "max-steps", count[int], "`number` of steps that an episode may take"),
		define(&s.Episode.MaxTokens, "max-total-tokens", count[int64], "`number` of tokens, input and output, that an episode may use"),
		define((*span)(&s.Episode.MaxModelTime), "max-model-time", duration, "`time` that an episode may wait for its model"),
		define((*span)(&s.Episode.MaxSandboxTime), "max-sandbox-time", duration, "`time` that an episode's steps may take together"),
		define(&s.Episode.Grading, "grading", oneOf("isolated", "official"),
			"`mode`: isolated, or official for the benchmark's own one-process behaviour (default isolated)").withDefault("isolated"),
		define(&s.Episode.Reward, "reward", oneOf("pass", "fraction"),
			"`mode`: pass, or fraction for the share of a task's tests that pass (default pass)").withDefault("pass"),
		define(&s.Episode.Toolsets, "toolset", toolsets,
			"`tools` to give the policy: bash, python, or FILE.py, whose public functions they are (repeatable)").list().mayBeFile(),
		define(&s.Episode.User, "user", simulatedUser,
			"simulated `user` who answers the policy's replies: FILE.py that defines respond(task, messages), or a model, such as openai:MODEL").mayBeFile(),
		define(&s.Episode.Grader, "grader", fileText, "Python `file` that defines grade(task, completion), which may also take messages").file(),
		define(&s.Episode.Rubric, "rubric", fileText, "text `file` with the rubric that --judge grades by").file(),
		define(&s.Env, "env", variables, "`name` of a host variable that tasks may use (repeatable)").list(),

		define(&s.Episode.Allow, "allow", rules, "`host[:port]` that the policy's steps may reach (repeatable)").list(),
		define(&s.Episode.AllowBuild, "allow-build", rules, "`host[:port]` that the build of a snapshot may reach (repeatable)").list(),
		define(&s.Episode.AllowVerifier, "allow-verifier", rules, "`host[:port]` that a task's verifier may reach (repeatable)").list(),
		define(&s.Episode.Downloads, "downloads", location,
			"`folder` or s3://bucket/prefix of recorded downloads, which answer without a grant; the build, the oracle and nop add what is granted"),
		define(&s.Episode.Secrets, "secret", secrets,
			"`NAME@HOST`: send the variable NAME to HOST, without showing it to the sandbox (repeatable)").list(),
		define(&s.Episode.EgressBytes, "egress-bytes", traffic, "`size` of the traffic that one phase of an episode may have"),
		define(&s.Episode.EgressRate, "egress-rate", traffic, "`size` of that traffic in one second"),
		define(&s.Episode.Approve, "approve", texts, "regular `expression` for actions that wait for approval (repeatable)").list(),
		define(&s.Approval.Webhook, "approval-webhook", address, "`URL` that is sent each request for approval, signed").mayChangeOnResume(),
		define(&s.Approval.KeyEnv, "approval-key-env", variable,
			"`name` of the variable that holds the webhook's signing key (default REPRISE_APPROVAL_KEY)").mayChangeOnResume(),
		define((*span)(&s.Approval.Timeout), "approval-timeout", approvalWait,
			"`time` after which an unanswered action is denied (default and most: 5m)").mayChangeOnResume(),
		define(&s.Redact, "redact", patterns, "regular `expression` for text to keep out of the tables and logs (repeatable)").list(),
		define(&s.Episode.FailOnViolation, "fail-on-violation", boolean, "fail an episode that has a violation, whatever its tests say").toggle(),

		define(&s.Episode.Checkpoints, "checkpoints", oneOf("steps", "final"),
			"`when` to keep a sandbox's state, for branch, shell and regrade: after all steps, or the final one"),
		define(&s.Episode.CheckpointBytes, "checkpoint-bytes", traffic,
			"`size` of a run's checkpoints on one host at which the run stops (default 10GiB)").mayChangeOnResume(),
		define(&s.Episode.ArtifactBytes, "artifact-bytes", sizeOrNone,
			"`size` of the artifacts, verifier's files and diff that an episode keeps, 0 for none (default 64MiB)").mayChangeOnResume(),
		define(&s.Agent, agentKey, text,
			"`agent` that carries out a model's turns in the sandbox: NAME[@VERSION] ("+strings.Join(agents.BuiltIn(), ", ")+"), FILE.yaml, or none"),
		define(&s.Model.BaseURL, "base-url", address, "`URL` of the model's server, such as http://localhost:8000/v1").mayChangeOnResume(),
		define(&s.Model.KeyEnv, "key-env", variable,
			"`name` of the variable that holds the model's key (default: OPENAI_API_KEY or ANTHROPIC_API_KEY for that provider's own server, else none)").mayChangeOnResume(),
		define(&s.Model.NoKey, "no-key", boolean, "send the model's server no key").mayChangeOnResume().toggle(),
		define(&s.Model.API, "api", oneOf("chat", "responses"),
			"`API` of an openai: policy: chat or responses (default: responses for OpenAI's own server, else chat)"),
		define(&s.Model.Stream, "stream", oneOf("always", "never"),
			"`when` replies are streamed: always or never (default: from the providers' own servers)").mayChangeOnResume(),
		define(&s.Episode.Price, "price", price, "dollars for a million tokens, as `IN,OUT[,CACHED]`, which give each episode a cost"),
		define(&s.Model.Temperature, "temperature", between(0, 100), "sampling temperature, a `number`"),
		define(&s.Model.TopP, "top-p", between(0, 1), "nucleus sampling's share, a `number` from 0 to 1"),
		define(&s.Model.MaxTokens, "max-tokens", count[int], "`number` of tokens in one reply"),
		define(&s.Model.Stop, "stop", texts, "`text` that ends a reply (repeatable)").list(),
		define(&s.Model.Extra, "extra", object, "`JSON` object of more fields for each request"),
		define(&s.Model.SystemPrompt, "system-prompt", text, "`text` of the system message, in place of a row's own"),
		define(&s.Model.PromptTemplate, "prompt-template", text, "`text` of the user message that asks the task, in which {{prompt}} is the task's"),
		define(&s.Model.Tools, "tools", oneOf("native", "fenced"),
			"`mode`: native tool calls, or fenced commands (default native)").withDefault("native"),
		define(&s.Model.MaxRequests, "max-requests", count[int],
			"`number` of requests that a worker has in flight to one model (default 512)").mayChangeOnResume(),
		define((*span)(&s.Model.RetryTime), "retry-time", durationOrNever,
			"`time` for which a failing request is retried, 0 for never (default 2m)").mayChangeOnResume(),
		define((*span)(&s.Model.RequestTimeout), "request-timeout", duration, "`time` limit of one request (default 10m)").mayChangeOnResume(),

		define(&s.Judge, "judge", text, "model `policy` that grades by a rubric, such as openai:MODEL"),
		define(&s.JudgeModel.BaseURL, "judge-base-url", address, "`URL` of the judge's server").mayChangeOnResume(),
		define(&s.JudgeModel.KeyEnv, "judge-key-env", variable, "`name` of the variable that holds the judge's key").mayChangeOnResume(),
		define(&s.UserModel.BaseURL, "user-base-url", address, "`URL` of the server of the model that plays the user (default: --base-url)").mayChangeOnResume(),
		define(&s.UserModel.KeyEnv, "user-key-env", variable, "`name` of the variable that holds that model's key").mayChangeOnResume(),
	}
}

// span is a duration that is stored as people write it.
type span time.Duration

func (s span) MarshalText() ([]byte, error) { return []byte(time.Duration(s).String()), nil }

func (s *span) UnmarshalText(text []byte) error {
	d, err := time.ParseDuration(string(text))
	*s = span(d)
	return err
}

// PromptTemplate returns the prompt_template in a row's settings column, or "".
func PromptTemplate(column string) string {
	var settings struct {
		Template string `json:"prompt_template"`
	}
	_ = json.Unmarshal([]byte(column), &settings) // The column may be null.
	return settings.Template
}
