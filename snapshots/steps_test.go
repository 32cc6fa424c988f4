package snapshots

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"
)

func TestTheLaterOfArgAndEnvWins(t *testing.T) {
	dir := files{"other.docker": `FROM scratch AS base
ENV V=inherited W=inherited
FROM base AS wanted
ARG V=3.9 W=arg GIVEN=default
ENV W=env
RUN step
FROM wanted
RUN never
`}.write(t, t.TempDir())
	var steps []Step
	source := Dockerfile{Context: dir, File: filepath.Join(dir, "other.docker"), Target: "wanted", Args: map[string]string{"GIVEN": "given", "UNDECLARED": "x"}}
	img := got(open(t, t.TempDir()).Build(t.Context(), source, nil, recording(&steps)))
	if want := []string{"V=3.9", "W=env", "GIVEN=given", defaultPath}; len(steps) != 1 || !slices.Equal(steps[0].Env, want) {
		t.Errorf("the steps are %+v, want one with %q", steps, want)
	}
	if !slices.Contains(img.Env, "V=inherited") {
		t.Errorf("the image has %q, want ENV's value", img.Env)
	}
}

func TestImageRecordsItsProcess(t *testing.T) {
	const base = "FROM scratch AS base\nENV P=81\nCMD [\"old\"]\nEXPOSE $P 80/tcp 53/udp\nHEALTHCHECK --interval=2s CMD check it\nFROM base\n"
	inherited := Process{Ports: []int{80, 81}, Health: Healthcheck{Test: []string{"CMD-SHELL", "check it"}, Interval: 2 * time.Second}}
	s, recipes := open(t, t.TempDir()), map[string]bool{}
	for more, want := range map[string][2][]string{
		"":                                {nil, {"old"}},
		`ENTRYPOINT ["/init"]`:            {{"/init"}, nil},
		"CMD new\nENTRYPOINT run $P":      {{"/bin/sh", "-c", "run $P"}, {"/bin/sh", "-c", "new"}},
		"ENTRYPOINT [\"/a\"]\nCMD [\"\"]": {{"/a"}, {""}},
	} {
		source := Dockerfile{Context: t.TempDir(), Inline: base + more}
		inherited.Entrypoint, inherited.Cmd = want[0], want[1]
		recipe, planned, err := s.Recipe(t.Context(), source, nil)
		if built := got(s.Build(t.Context(), source, nil, nil)).Process; err != nil || !reflect.DeepEqual(built, inherited) || !reflect.DeepEqual(planned, built) {
			t.Errorf("%q: got %+v and %+v (%v), want %+v", more, built, planned, err, inherited)
		}
		recipes[recipe] = true
	}
	if len(recipes) != 1 { // Stored runs have recipes from before images had a process.
		t.Errorf("the process is part of the recipe: %v", recipes)
	}
}

func TestMountsLastForOneStep(t *testing.T) {
	dir := files{"src/a": "from the context", "old": "kept", "Dockerfile": `FROM scratch AS tools
COPY old /tool
FROM scratch
COPY old /mnt/old
RUN --network=none --mount=source=src,target=/mnt --mount=from=tools,source=/tool,target=/bin/tool --mount=type=tmpfs,target=/scratch --mount=type=secret,id=unset step
`}.write(t, t.TempDir())
	s := open(t, t.TempDir())
	img := got(s.Build(t.Context(), Dockerfile{Context: dir}, nil, func(ctx context.Context, step Step, layer io.Writer) error {
		expect(t, top(t, s, step.Image), files{"mnt/a": "from the context", "bin/tool": "kept", "scratch/": ""})
		if !step.Offline {
			t.Error("the step has a network")
		}
		return layerOf(files{"mnt/new": "dropped", "mnt/.wh.old": "", "scratch/x": "dropped", "mnt2": "made"})(ctx, step, layer)
	}))
	expect(t, top(t, s, img), files{"mnt/old": "kept", "mnt2": "made"})
}

func TestAddFetchesAURLOnce(t *testing.T) {
	s, fetched := open(t, t.TempDir()), 0
	build := func(lines string) (*Image, error) {
		return s.Build(t.Context(), Dockerfile{Context: t.TempDir(), Inline: "FROM scratch\n" + lines}, nil, func(_ context.Context, step Step, body io.Writer) error {
			fetched++
			_, err := io.WriteString(body, step.URL)
			return err
		})
	}
	const address = "https://files.test/v1/tool.tar?x=1"
	add := fmt.Sprintf("ADD --checksum=sha256:%x %s ", sha256.Sum256([]byte(address)), address)
	expect(t, top(t, s, got(build(add+"/opt/\n"+add+"/named"))), files{"opt/tool.tar": address, "named": address})
	if fetched != 1 {
		t.Errorf("it was fetched %d times", fetched)
	}
	_, err := build(fmt.Sprintf("ADD --checksum=sha256:%064d %s /", 0, address))
	wantError(t, err, "Dockerfile:2: ADD: ", "has the checksum")
}
