// Package sandboxfusion serves SandboxFusion's POST /run_code. Each request is an ordinary episode,
// in a sandbox of its own, that passes if its program exits with 0.
package sandboxfusion

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/service"
)

const (
	// dataset is that of the programs' rows, whose task is their language.
	dataset        = "run_code"
	defaultTimeout = 10 * time.Second
)

// RunCodeRequest is SandboxFusion's. Fields that it does not name are ignored.
type RunCodeRequest struct {
	_              struct{}           `additionalProperties:"true"`
	Code           string             `json:"code"`
	Language       string             `json:"language"`
	Stdin          string             `json:"stdin,omitempty"`
	CompileTimeout float64            `json:"compile_timeout,omitempty" minimum:"0" maximum:"3600" doc:"Seconds, 10 by default."`
	RunTimeout     float64            `json:"run_timeout,omitempty" minimum:"0" maximum:"3600" doc:"Seconds, 10 by default."`
	MemoryLimitMB  int64              `json:"memory_limit_MB,omitempty" maximum:"1073741824" doc:"If above zero, a limit on the address space. The sandbox's own limit holds too."`
	Files          map[string]*string `json:"files,omitempty" maxProperties:"1000" doc:"Contents in base64, by their paths in the sandbox."`
	FetchFiles     []string           `json:"fetch_files,omitempty" maxItems:"1000"`
}

// RunCodeResponse is SandboxFusion's.
type RunCodeResponse struct {
	Status        string            `json:"status" enum:"Success,Failed,SandboxError"`
	Message       string            `json:"message"`
	CompileResult *CommandResult    `json:"compile_result"`
	RunResult     *CommandResult    `json:"run_result"`
	Files         map[string][]byte `json:"files"`
}

// CommandResult is how the compiler or the program ended.
type CommandResult struct {
	_             struct{} `nullable:"true"`
	Status        string   `json:"status" enum:"Finished,TimeLimitExceeded"`
	ExecutionTime float64  `json:"execution_time" doc:"Seconds, without the time in the queue."`
	ReturnCode    *int     `json:"return_code"`
	Stdout        string   `json:"stdout"`
	Stderr        string   `json:"stderr"`
}

// Register is the service.Protocol of SandboxFusion. Its route never refuses for load: clients take
// a 429 or a 503 for a failure of the code.
func Register(s *service.Service, api huma.API, _ *http.ServeMux) {
	operation := service.Operation("POST /run_code", "runCode", "Run a program, as SandboxFusion does")
	huma.Register(api, operation, func(ctx context.Context, in *struct{ Body RunCodeRequest }) (*struct{ Body RunCodeResponse }, error) {
		p, err := newProgram(&in.Body, s.Catalog.Redact)
		if err != nil {
			return nil, huma.Error422UnprocessableEntity(err.Error())
		}
		row, err := s.Play(ctx, dataset, p.Language, p.recipe(), p.next)
		if row.Verdict == episodes.Error {
			p.answer.Message = row.Error
		}
		if p.missingTool != nil { // What the shell said of it is no result of the program.
			p.answer.CompileResult, p.answer.RunResult = nil, nil
		}
		p.answer.Status = map[string]string{episodes.Pass: "Success", episodes.Fail: "Failed", episodes.Error: "SandboxError"}[row.Verdict]
		return &struct{ Body RunCodeResponse }{p.answer}, err
	})
}

// newProgram checks a request, and decodes its files.
func newProgram(r *RunCodeRequest, redact func(string) string) (p *program, err error) {
	lang, known := languages[r.Language]
	if !known {
		return nil, fmt.Errorf("language %.50q is not one of %s", r.Language, strings.Join(slices.Sorted(maps.Keys(languages)), ", "))
	}
	p = &program{RunCodeRequest: r, lang: lang, redact: redact, files: map[string][]byte{}, answer: RunCodeResponse{Files: map[string][]byte{}}}
	for name, encoded := range r.Files {
		if _, last := path.Split(name); last == "" || last == "." || last == ".." || len(name) > 4096 || strings.Contains(name, "\x00") {
			return nil, fmt.Errorf("files: %.100q is not the name of a file", name)
		}
		if encoded != nil {
			if p.files[absolute(name)], err = base64.StdEncoding.DecodeString(*encoded); err != nil {
				return nil, fmt.Errorf("files: %.100q: %w", name, err)
			}
		}
	}
	if r.Language != python { // script.py writes its own.
		p.files[absolute(lang.file)] = []byte(r.Code)
	}
	for name := range p.files {
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			if _, isFile := p.files[dir]; isFile {
				return nil, fmt.Errorf("files: %.100q is a file, and also the folder of %.100q", dir, name)
			}
		}
	}
	return p, nil
}

func timeout(seconds float64) time.Duration {
	return cmp.Or(time.Duration(seconds*float64(time.Second)), defaultTimeout)
}
