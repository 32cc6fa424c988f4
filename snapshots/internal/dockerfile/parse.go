// Package dockerfile turns a Dockerfile into a plan of commands to run and files to copy. All that
// can be refused is refused while planning, before any step has run.
package dockerfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxSize = 1 << 20

// knownFlags lists the instructions that are understood, and the flags that each may have.
var knownFlags = map[string][]string{
	"FROM": {"platform"}, "RUN": {"mount", "network"},
	"COPY": {"from", "chown", "chmod", "link"}, "ADD": {"chown", "chmod", "link", "checksum"},
	"WORKDIR": nil, "ENV": nil, "ARG": nil, "USER": nil, "SHELL": nil,

	"CMD": nil, "ENTRYPOINT": nil, "EXPOSE": nil, "VOLUME": nil, "LABEL": nil, "MAINTAINER": nil, "STOPSIGNAL": nil,
	"HEALTHCHECK": {"interval", "timeout", "start-period", "start-interval", "retries"},
}

// file is a parsed Dockerfile.
type file struct {
	path   string
	escape rune
	// args are those before the first FROM.
	args   []*instructions.ArgCommand
	stages []*instructions.Stage
}

func (f *file) where(location []parser.Range) string {
	if len(location) == 0 {
		return f.path
	}
	return fmt.Sprintf("%s:%d", f.path, max(location[0].Start.Line, 1))
}

// readText returns a file as UTF-8 with plain newlines.
func readText(path string) ([]byte, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxSize+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case len(text) > maxSize:
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	case bytes.IndexByte(text, 0) >= 0:
		return nil, fmt.Errorf("%s:%d: a NUL byte; this is not a text file", path, 1+bytes.Count(text[:bytes.IndexByte(text, 0)], []byte("\n")))
	}
	return []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))), nil
}

// parse reads the file at path, unless its text is given inline.
func parse(path, inline string) (_ *file, err error) {
	text := []byte(inline)
	if inline == "" {
		if text, err = readText(path); err != nil {
			return nil, err
		}
	}
	f := &file{path: path}
	result, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		var located *parser.LocationError
		if errors.As(err, &located) && len(located.Locations) > 0 {
			path = f.where(located.Locations[0])
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	f.escape = result.EscapeToken
	for _, node := range result.AST.Children {
		if err := f.add(node); err != nil {
			return nil, fmt.Errorf("%s: %w", f.where(node.Location()), err)
		}
	}
	if len(f.stages) == 0 {
		return nil, fmt.Errorf("%s has no FROM", path)
	}
	return f, nil
}

func (f *file) add(node *parser.Node) error {
	name := strings.ToUpper(node.Value)
	flags, ok := knownFlags[name]
	if !ok {
		return fmt.Errorf("the instruction %.40q is not supported", name)
	}
	for _, flag := range node.Flags {
		if flag, _, _ = strings.Cut(flag, "="); !slices.Contains(flags, strings.TrimPrefix(flag, "--")) {
			return fmt.Errorf("%s %.40s is not supported", name, flag)
		}
	}
	parsed, err := instructions.ParseInstruction(node)
	if err != nil {
		return err
	}
	if stage, ok := parsed.(*instructions.Stage); ok {
		f.stages = append(f.stages, stage)
	} else if len(f.stages) > 0 {
		f.stages[len(f.stages)-1].AddCommand(parsed.(instructions.Command))
	} else if arg, ok := parsed.(*instructions.ArgCommand); ok {
		f.args = append(f.args, arg)
	} else {
		return fmt.Errorf("%s comes before the first FROM", name)
	}
	return nil
}
