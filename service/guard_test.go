package service

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/reprise/reprise/internal/access"
	"github.com/reprise/reprise/plan"
)

const reader, runnerToken = "reader-0123456789", "runner-0123456789"

var nothing = object{"samples": []object{}}

func (f *fixture) socketStatus(header ...string) int {
	conn, response, _ := websocket.Dial(f.Context(), f.url+"/ws", &websocket.DialOptions{HTTPHeader: http.Header{header[0]: header[1:]}})
	if conn != nil {
		_ = conn.CloseNow()
	}
	return response.StatusCode
}

func TestPagesOfOtherOriginsAreRefused(t *testing.T) {
	f := start(t, options{})
	f.expect(200, "results", "POST /v1/score", nothing, "Origin", f.url, "Content-Type", "application/json; charset=utf-8")
	f.expect(200, "ok", "GET /healthz", nil, "Host", "localhost:1")
	for _, origin := range []string{"https://page.example", "null", "http://127.0.0.1:1"} {
		f.expect(403, "other origins", "POST /v1/score", nothing, "Origin", origin)
		if status := f.socketStatus("Origin", origin); status != 403 {
			t.Errorf("a socket from %s got %d", origin, status)
		}
	}
	f.expect(403, "other origins", "GET /v1/datasets", nil, "Sec-Fetch-Site", "cross-site")
	f.expect(415, "application/json", "POST /run_code", nothing, "Content-Type", "text/plain")
	for _, host := range []string{"rebound.example", "localhost.example", "127.0.0.1.example"} {
		f.expect(403, "loopback", "POST /v1/score", nothing, "Host", host, "Origin", "http://"+host)
		f.expect(403, "loopback", "GET /ws", nil, "Host", host)
	}
}

func TestAWrongRouteGetsAnErrorLikeAnyOther(t *testing.T) {
	f := start(t, options{})
	f.expect(404, `"detail":"there is no such route`, "GET /", nil)
	f.expect(405, `"detail":"this route takes POST"`, "GET /v1/score", nil)
}

func TestTokensHaveScopes(t *testing.T) {
	tokens, err := access.ReadTokens(write(t, t.TempDir()+"/tokens", "\uFEFF# trainers\r\nread "+reader+"\r\n\r\nrun\t"+runnerToken))
	must(t, err)
	f := start(t, options{access: Access{Tokens: tokens}})
	f.expect(200, "ok", "GET /healthz", nil)
	for _, route := range []string{"GET /metrics", "GET /openapi.json", "GET /v1/datasets"} {
		f.expect(401, "token", route, nil)
		f.expect(401, "token", route, nil, "Authorization", "Bearer "+reader+"x")
		f.expect(200, "", route, nil, "Authorization", "Bearer "+reader, "Host", "service.example")
	}
	for _, route := range []string{"POST /v1/score", "POST /run_code", "DELETE /v1/rollouts/x"} {
		f.expect(403, "only read", route, nothing, "Authorization", "Bearer "+reader)
	}
	f.expect(200, "results", "POST /v1/score", nothing, "Authorization", "Bearer "+runnerToken)
	f.expect(200, "results", "POST /v1/score", nothing, "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("x:"+runnerToken)))
	for token, want := range map[string]int{"": 401, reader: 403, runnerToken: 101} {
		if status := f.socketStatus("Authorization", "Bearer "+token); status != want {
			t.Errorf("a socket with %q got %d, want %d", token, status, want)
		}
	}
}

func TestABadTokenFileIsRefusedWithoutBeingQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"\n" + reader:                        ":2: a line must be",
		"run short":                          ":1: a token must have",
		"run " + reader + "\nread " + reader: ":2: the token is repeated",
		"# none":                             "holds no token",
	} {
		if _, err := access.ReadTokens(write(t, t.TempDir()+"/tokens", text)); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(err.Error(), reader) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestARolloutNamesOnlyWhatTheOperatorAllowed(t *testing.T) {
	var access Access
	must(t, access.AllowModelServer("http://trainer.invalid:8000/v1/"))
	// The service has no Runs, so nothing here can be started or dialled.
	f := start(t, options{access: access, settings: plan.Values{"key_env": []byte(`"OUR_KEY"`), "max_steps": []byte("5")}})
	refused := func(status int, phrase string, fields object) {
		t.Helper()
		request := object{"dataset": "sums", "task_ids": []int{0}, "policy": "openai:m", "base_url": "http://trainer.invalid:8000/v1"}
		for key, value := range fields {
			request[key] = value
		}
		f.expect(status, phrase, "POST /v1/rollouts", request)
	}
	for _, address := range []string{"http://other.invalid:8000/v1", "http://trainer.invalid:8001/v1", "https://trainer.invalid:8000/v1", "http://trainer.invalid:8000/v10"} {
		refused(403, "--allow-model-server", object{"base_url": address})
	}
	for _, address := range []string{"http://trainer.invalid:8000/v1/../x", "http://trainer.invalid:8000/v1/%2e%2e", "http://trainer.invalid:8000@other.invalid/v1", "http://trainer.invalid:8000/v1?x"} {
		refused(422, "plain URL", object{"base_url": address})
	}
	for _, policy := range []string{"exec:true", "samples:" + f.dir + "/sums.jsonl"} {
		refused(403, "policy must be", object{"policy": policy})
	}
	refused(422, "extra may not set n", object{"extra": object{"n": 128}})
	for _, key := range []string{"key_env", "image", "allow", "grader", "secret"} {
		refused(422, "body."+key, object{key: "x"})
	}
	refused(422, "no --base-url", object{"base_url": ""})
	refused(422, "--max-n", object{"n": 65})
	refused(422, "--max-steps", object{"max_steps": 6})
	refused(422, "given twice", object{"task_ids": []any{0, "0"}})
	refused(422, "{{prompt}}", object{"prompt_template": "the same"})

	values, err := f.rolloutSettings(&RolloutRequest{Policy: "openai:m", BaseURL: "http://trainer.invalid:8000/v1/replica"}, f.Catalog.shared)
	must(t, err)
	settings, err := values.Settings()
	if must(t, err); settings.Model.KeyVariable("openai:m") != "" {
		t.Errorf("a key would be sent: %+v", settings.Model)
	}
}
