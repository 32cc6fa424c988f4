package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/reprise/reprise/snapshots"
)

// maxListedErrors is how many of a body's faults an answer lists.
const maxListedErrors = 10

// body is a request or an answer that is all JSON.
type body[T any] struct{ Body T }

func invalid(format string, args ...any) huma.StatusError {
	return huma.Error422UnprocessableEntity(fmt.Sprintf(format, args...))
}

func notFound(format string, args ...any) huma.StatusError {
	return huma.Error404NotFound(fmt.Sprintf(format, args...))
}

func conflict(format string, args ...any) huma.StatusError {
	return huma.Error409Conflict(fmt.Sprintf(format, args...))
}

// unavailable is the answer to a wait that was cut off: 503, unless the cause has a status of its own.
func unavailable(cause error) huma.StatusError {
	problem, _ := errors.AsType[huma.StatusError](cause)
	return cmp.Or(problem, huma.Error503ServiceUnavailable(cause.Error()))
}

// fault logs a failure of the harness, and returns its answer: 500, or 503 if ctx has ended or a registry is away.
func (s *Service) fault(ctx context.Context, err error) huma.StatusError {
	if ctx.Err() != nil {
		return unavailable(context.Cause(ctx))
	}
	text := s.Catalog.redactor.String(err.Error())
	s.Log.Warn("a request failed", "error", text)
	if snapshots.IsOutage(err) {
		return unavailable(errors.New(text))
	}
	return huma.Error500InternalServerError(text)
}

func writeProblem(w http.ResponseWriter, problem huma.StatusError) {
	if problem.GetStatus() == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(problem.GetStatus())
	_ = json.NewEncoder(w).Encode(problem)
}

// summarizeErrors puts a body's faults into the problem's detail, and leaves out the copy of the body.
func summarizeErrors(_ huma.Context, _ string, answer any) (any, error) {
	if problem, ok := answer.(*huma.ErrorModel); ok && len(problem.Errors) > 0 {
		problem.Errors = problem.Errors[:min(len(problem.Errors), maxListedErrors)]
		var details []string
		for _, e := range problem.Errors {
			e.Value, e.Location, e.Message = nil, fmt.Sprintf("%.200s", e.Location), fmt.Sprintf("%.500s", e.Message)
			details = append(details, cmp.Or(e.Location, "body")+": "+e.Message)
		}
		problem.Detail = strings.Join(details, "; ")
	}
	return answer, nil
}

// A Protocol adds the routes of another product's API to a Service: to api if they belong in the
// OpenAPI document, and otherwise to mux. Its requests pass the same checks of access, size and
// structure as all others. It does its work through the Service's exported methods, whose errors
// are huma.StatusErrors.
type Protocol func(s *Service, api huma.API, mux *http.ServeMux)

// Operation describes a route such as "POST /v1/score". It turns off huma's limits on the body,
// since checkBody has applied the service's.
func Operation(route, id, summary string) huma.Operation {
	method, path, _ := strings.Cut(route, " ")
	return huma.Operation{Method: method, Path: path, OperationID: id, Summary: summary, MaxBodyBytes: -1, BodyReadTimeout: -1}
}

func (s *Service) routes() http.Handler {
	config := huma.DefaultConfig("Reprise", "1")
	config.Info.Description = "Rewards, rollouts and sandboxes for trainers. GET /ws speaks OpenEnv, and GET /metrics serves Prometheus."
	config.DocsPath, config.SchemasPath, config.CreateHooks = "", "", nil
	config.Transformers = []huma.Transformer{summarizeErrors}
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{}, {"token": {}}}
	mux := http.NewServeMux()
	api := humago.New(mux, config)
	huma.Register(api, Operation("GET /healthz", "health", "Say whether episodes are being recorded"), s.health)
	huma.Register(api, Operation("GET /v1/datasets", "listDatasets", "List the served datasets"), s.listDatasets)
	huma.Register(api, Operation("GET /v1/datasets/{name}/tasks", "listTasks", "List a dataset's tasks, with their results so far"), s.listTasks)
	huma.Register(api, Operation("POST /v1/datasets/{name}/tasks", "addTasks", "Add rows to a dataset"), s.addTasks)
	huma.Register(api, Operation("POST /v1/score", "score", "Score completions"), s.score)
	huma.Register(api, Operation("POST /v1/rollouts", "startRollout", "Run n episodes of each task with a policy"), s.startRollout)
	huma.Register(api, Operation("GET /v1/rollouts/{id}", "getRollout", "Say how far a rollout has come"), s.getRollout)
	huma.Register(api, Operation("DELETE /v1/rollouts/{id}", "cancelRollout", "Cancel a rollout, and wait until it has stopped"), s.cancelRollout)
	huma.Register(api, describeStream(api, Operation("GET /v1/rollouts/{id}/episodes", "streamRollout", "Stream a rollout's episodes as they finish")), s.streamRollout)
	huma.Register(api, Operation("POST /v1/episodes", "openEpisode", "Open a step-by-step episode"), s.postEpisode)
	huma.Register(api, Operation("POST /v1/episodes/{id}/steps", "step", "Take a step, at most once"), s.postStep)
	huma.Register(api, Operation("POST /v1/episodes/{id}/fork", "fork", "Make n episodes in this one's state"), s.postFork)
	huma.Register(api, Operation("POST /v1/episodes/{id}/grade", "grade", "Grade a throwaway fork, or grade in place and close"), s.postGrade)
	huma.Register(api, Operation("DELETE /v1/episodes/{id}", "closeEpisode", "Close an episode"), s.deleteEpisode)
	for _, register := range s.Protocols {
		register(s, api, mux)
	}
	mux.Handle("GET /metrics", s.Metrics.Handler())

	return s.withMetrics(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		problem := s.checkHead(r)
		if _, pattern := mux.Handler(r); problem == nil && pattern == "" {
			problem = noRoute(mux, w.Header(), r)
		} else if problem == nil {
			problem = s.checkBody(w, r)
		}
		if problem != nil {
			writeProblem(w, problem)
			return
		}
		mux.ServeHTTP(w, r)
	}))
}

// noRoute returns the 404 or 405 that the mux would send as plain text, in the form of all other errors.
func noRoute(mux *http.ServeMux, header http.Header, r *http.Request) huma.StatusError {
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
		if _, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "" {
			header.Add("Allow", method)
		}
	}
	if allowed := header.Values("Allow"); allowed != nil {
		return huma.Error405MethodNotAllowed("this route takes " + strings.Join(allowed, " or "))
	}
	return huma.Error404NotFound("there is no such route; GET /openapi.json lists them")
}

func (s *Service) withMetrics(next http.Handler) http.Handler {
	s.Metrics.Gauge("reprise_serve_queued", "Samples, programs and episodes that wait for room on the host.", func() float64 { return float64(s.Capacity.Usage().Waiting) })
	s.Metrics.Gauge("reprise_serve_open_episodes", "Step-by-step episodes that are open.", func() float64 { return float64(s.openEpisodes.Load()) })
	s.Metrics.Gauge("reprise_serve_open_rollouts", "Rollouts that have not ended.", func() float64 { return float64(s.rollouts.count()) })
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "reprise_serve_requests_total", Help: "Requests answered."}, []string{"method", "code"})
	s.Metrics.Registry.MustRegister(requests)
	return promhttp.InstrumentHandlerCounter(requests, next)
}

// Health is the answer of a service that works.
type Health struct {
	Status  string `json:"status"`
	Backend string `json:"backend"`
}

func (s *Service) health(context.Context, *struct{}) (*body[Health], error) {
	if s.recorder.health() != nil { // This route needs no token, so the cause is only in the log.
		return nil, huma.Error503ServiceUnavailable("episodes cannot be recorded; see the log")
	}
	return &body[Health]{Health{"ok", s.Sandboxes.Backend()}}, nil
}
