package plan

import (
	"encoding/json"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/approval"
	"github.com/reprise/reprise/episodes/policy"
)

// Settings are all the choices for the episodes of one policy in one variant.
type Settings struct {
	Episode episodes.Settings
	Model   policy.Options
	// Judge is the policy that grades by a rubric, and JudgeModel its options.
	Judge      string
	JudgeModel policy.Options
	// Env names the host variables that tasks may use.
	Env []string
	// Redact holds patterns to take out of stored text.
	Redact   []string
	Approval approval.Options
}

// Known lists every setting. A line here gives the flag, the REPRISE_ variable, the key in a sweep,
// the entry in run.json and in the settings column, and the check when a run is resumed.
var Known = []Setting{
	define("image", "base `image`: a registry reference, an archive, a folder or \"host\"",
		text, func(s *Settings) *string { return &s.Episode.Image }),
	define("timeout", "`time` limit of one test program or one step (default: the dataset's own)",
		duration, func(s *Settings) *span { return (*span)(&s.Episode.Timeout) }),
	define("verifier-timeout", "`time` limit of a task's verifier (default: the task's own)",
		duration, func(s *Settings) *span { return (*span)(&s.Episode.VerifierTimeout) }),
	define("memory", "memory `size` of a sandbox, such as 512MiB",
		size, func(s *Settings) *int64 { return &s.Episode.Memory }),
	define("disk", "`size` of what a sandbox may write",
		size, func(s *Settings) *int64 { return &s.Episode.Disk }),
	define("cpus", "`number` of CPUs of a sandbox",
		count[int], func(s *Settings) *int { return &s.Episode.CPUs }),
	define("processes", "`number` of processes that a sandbox may hold",
		count[int], func(s *Settings) *int { return &s.Episode.Processes }),
	define("max-steps", "`number` of steps that an episode may take",
		count[int], func(s *Settings) *int { return &s.Episode.MaxSteps }),
	define("max-total-tokens", "`number` of tokens, input and output, that an episode may use",
		count[int64], func(s *Settings) *int64 { return &s.Episode.MaxTokens }),
	define("max-model-time", "`time` that an episode may wait for its model",
		duration, func(s *Settings) *span { return (*span)(&s.Episode.MaxModelTime) }),
	define("max-sandbox-time", "`time` that an episode's steps may take together",
		duration, func(s *Settings) *span { return (*span)(&s.Episode.MaxSandboxTime) }),
	define("grading", "`mode`: isolated, or official for the benchmark's own one-process behaviour (default isolated)",
		oneOf("isolated", "official"), func(s *Settings) *string { return &s.Episode.Grading }).withDefault("isolated"),
	define("grader", "Python `file` that defines grade(task, completion)",
		fileText, func(s *Settings) *string { return &s.Episode.Grader }).file(),
	define("rubric", "text `file` with the rubric that --judge grades by",
		fileText, func(s *Settings) *string { return &s.Episode.Rubric }).file(),
	define("env", "`name` of a host variable that tasks may use (repeatable)",
		variables, func(s *Settings) *[]string { return &s.Env }).list(),

	define("allow", "`host[:port]` that the policy's steps may reach (repeatable)",
		rules, func(s *Settings) *[]string { return &s.Episode.Allow }).list(),
	define("allow-build", "`host[:port]` that the build of a snapshot may reach (repeatable)",
		rules, func(s *Settings) *[]string { return &s.Episode.AllowBuild }).list(),
	define("allow-verifier", "`host[:port]` that a task's verifier may reach (repeatable)",
		rules, func(s *Settings) *[]string { return &s.Episode.AllowVerifier }).list(),
	define("secret", "`NAME@HOST`: send the variable NAME to HOST, without showing it to the sandbox (repeatable)",
		secrets, func(s *Settings) *[]string { return &s.Episode.Secrets }).list(),
	define("egress-bytes", "`size` of the traffic that one phase of an episode may have",
		traffic, func(s *Settings) *int64 { return &s.Episode.EgressBytes }),
	define("egress-rate", "`size` of that traffic in one second",
		traffic, func(s *Settings) *int64 { return &s.Episode.EgressRate }),
	define("approve", "regular `expression` for actions that wait for approval (repeatable)",
		texts, func(s *Settings) *[]string { return &s.Episode.Approve }).list(),
	define("approval-webhook", "`URL` that is sent each request for approval, signed",
		address, func(s *Settings) *string { return &s.Approval.Webhook }).mayChangeOnResume(),
	define("approval-key-env", "`name` of the variable that holds the webhook's signing key (default REPRISE_APPROVAL_KEY)",
		variable, func(s *Settings) *string { return &s.Approval.KeyEnv }).mayChangeOnResume(),
	define("approval-timeout", "`time` after which an unanswered action is denied (default and most: 5m)",
		approvalWait, func(s *Settings) *span { return (*span)(&s.Approval.Timeout) }).mayChangeOnResume(),
	define("redact", "regular `expression` for text to keep out of the tables and logs (repeatable)",
		patterns, func(s *Settings) *[]string { return &s.Redact }).list(),
	define("fail-on-violation", "fail an episode that has a violation, whatever its tests say",
		boolean, func(s *Settings) *bool { return &s.Episode.FailOnViolation }).toggle(),

	define("checkpoints", "`when` to keep a sandbox's state, for branch, shell and regrade: after all steps, or the final one",
		oneOf("steps", "final"), func(s *Settings) *string { return &s.Episode.Checkpoints }),
	define("checkpoint-bytes", "`size` of a run's checkpoints on one host at which the run stops (default 10GiB)",
		traffic, func(s *Settings) *int64 { return &s.Episode.CheckpointBytes }).mayChangeOnResume(),
	define("base-url", "`URL` of the model's server, such as http://localhost:8000/v1",
		address, func(s *Settings) *string { return &s.Model.BaseURL }).mayChangeOnResume(),
	define("key-env", "`name` of the variable that holds the model's key (default: OPENAI_API_KEY or ANTHROPIC_API_KEY for that provider's own server, else none)",
		variable, func(s *Settings) *string { return &s.Model.KeyEnv }).mayChangeOnResume(),
	define("no-key", "send the model's server no key",
		boolean, func(s *Settings) *bool { return &s.Model.NoKey }).mayChangeOnResume().toggle(),
	define("temperature", "sampling temperature, a `number`",
		between(0, 100), func(s *Settings) **float64 { return &s.Model.Temperature }),
	define("top-p", "nucleus sampling's share, a `number` from 0 to 1",
		between(0, 1), func(s *Settings) **float64 { return &s.Model.TopP }),
	define("max-tokens", "`number` of tokens in one reply",
		count[int], func(s *Settings) *int { return &s.Model.MaxTokens }),
	define("stop", "`text` that ends a reply (repeatable)",
		texts, func(s *Settings) *[]string { return &s.Model.Stop }).list(),
	define("extra", "`JSON` object of more fields for each request",
		object, func(s *Settings) *map[string]any { return &s.Model.Extra }),
	define("system-prompt", "`text` of the system message",
		text, func(s *Settings) *string { return &s.Model.SystemPrompt }),
	define("prompt-template", "`text` of the first user message, in which {{prompt}} is the task's",
		text, func(s *Settings) *string { return &s.Model.PromptTemplate }),
	define("tools", "`mode`: native tool calls, or fenced commands (default native)",
		oneOf("native", "fenced"), func(s *Settings) *string { return &s.Model.Tools }).withDefault("native"),
	define("max-requests", "`number` of requests that a worker has in flight to one model (default 512)",
		count[int], func(s *Settings) *int { return &s.Model.MaxRequests }).mayChangeOnResume(),
	define("retry-time", "`time` for which a failing request is retried, 0 for never (default 2m)",
		durationOrNever, func(s *Settings) *span { return (*span)(&s.Model.RetryTime) }).mayChangeOnResume(),
	define("request-timeout", "`time` limit of one request (default 10m)",
		duration, func(s *Settings) *span { return (*span)(&s.Model.RequestTimeout) }).mayChangeOnResume(),

	define("judge", "model `policy` that grades by a rubric, such as openai:MODEL",
		text, func(s *Settings) *string { return &s.Judge }),
	define("judge-base-url", "`URL` of the judge's server",
		address, func(s *Settings) *string { return &s.JudgeModel.BaseURL }).mayChangeOnResume(),
	define("judge-key-env", "`name` of the variable that holds the judge's key",
		variable, func(s *Settings) *string { return &s.JudgeModel.KeyEnv }).mayChangeOnResume(),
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
