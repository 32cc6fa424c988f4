package snapshots

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

// recording returns a RunFunc that notes each step, and leaves the count so far in /out/count.
func recording(steps *[]Step) RunFunc {
	return func(ctx context.Context, step Step, layer io.Writer) error {
		*steps = append(*steps, step)
		return layerOf(files{"out/count": fmt.Sprint(len(*steps))})(ctx, step, layer)
	}
}

func TestRunGetsItsSettings(t *testing.T) {
	dir := files{"Dockerfile": `ARG BASE=scratch
ARG OUTER=outer
FROM scratch AS unused
RUN never
FROM $BASE
ARG OUTER
ARG BOTH=arg
ENV BOTH=env PATH=/opt/${OUTER}:$PATH
WORKDIR /a
WORKDIR ${MISSING:-b}
USER 5
RUN --mount=type=cache,target=/cache echo $BOTH \
  more
RUN ["exact", "$BOTH"]
SHELL ["bash", "-ec"]
RUN <<-EOF
	one
	two
EOF
RUN cat <<'EOF' >f
$text
EOF
CMD ["ignored"]
EXPOSE 80
VOLUME /data
LABEL a=b
HEALTHCHECK --interval=5s CMD true
`}.write(t, t.TempDir())
	var steps []Step
	s := open(t, t.TempDir())
	img := got(s.Build(t.Context(), Dockerfile{Context: dir}, nil, recording(&steps)))
	want := [][]string{{"/bin/sh", "-c", "echo $BOTH   more"}, {"exact", "$BOTH"}, {"bash", "-ec", "one\ntwo\n"}, {"bash", "-ec", "cat <<'EOF' >f\n$text\nEOF"}}
	if !slices.EqualFunc(steps, want, func(s Step, argv []string) bool { return slices.Equal(s.Argv, argv) }) {
		t.Fatalf("steps: %+v", steps)
	}
	path := "PATH=/opt/outer:" + defaultPath[len("PATH="):]
	if step := steps[0]; step.User != "5" || step.Workdir != "/a/b" || !slices.Equal(step.Env, []string{"OUTER=outer", "BOTH=env", path}) {
		t.Errorf("first step: %+v", step)
	}
	if img.User != "5" || img.Workdir != "/a/b" || !slices.Equal(img.Env, []string{path, "BOTH=env"}) {
		t.Errorf("image: %+v", img)
	}
	expect(t, top(t, s, steps[2].Image), files{"out/count": "2", "a/b": ""})
}

func TestAHeredocWithAShebangRunsAsAProgram(t *testing.T) {
	dir := files{"Dockerfile": "FROM scratch\nRUN <<EOF\n#!/bin/cat\nit's $here\nEOF\n"}.write(t, t.TempDir())
	var steps []Step
	got(open(t, t.TempDir()).Build(t.Context(), Dockerfile{Context: dir}, nil, recording(&steps)))
	if out := got(exec.Command(steps[0].Argv[0], steps[0].Argv[1:]...).Output()); string(out) != "#!/bin/cat\nit's $here\n" {
		t.Errorf("it printed %q", out)
	}
}

func TestCopyForms(t *testing.T) {
	outside := files{"secret": "secret"}.write(t, t.TempDir())
	dir := files{
		"a.txt": "a", "b.txt": "b", "skip.txt": "skip", "src/x": "x", "src/deep/y": "y", "src/out": "->" + outside, "link": "->a.txt",
		"logs/old": "old", "logs/keep": "keep", "cache/z": "z", ".dockerignore": "skip.txt\nlogs\ncache\n!logs/keep\n",
		"pack.tar": string(files{"in/tar": "tar"}.tar()), "passwd": "app:x:41:42::/:/bin/sh\n",
		"Dockerfile": `FROM scratch AS make
RUN make
FROM scratch
ARG NAME=world
COPY passwd /etc/
WORKDIR /app
COPY *.txt none* ./
COPY a.txt renamed
COPY link /etc
COPY src src
COPY . /all
COPY --chown=app --chmod=600 a.txt /own/a
COPY --chmod=u+x b.txt /own/b
COPY --from=make /out/count /counted
COPY --from=0 /out /out
ADD pack.tar b.txt /added/
COPY pack.tar /
COPY <<EOF /greeting
hello "$NAME"
EOF
`}.write(t, t.TempDir())
	s := open(t, t.TempDir())
	img := got(s.Build(t.Context(), Dockerfile{Context: dir}, nil, recording(new([]Step))))
	expect(t, top(t, s, img), files{
		"app/a.txt": "a", "app/b.txt": "b", "app/skip.txt": absent, "app/renamed": "a", "etc/link": "a",
		"app/src/deep/y": "y", "app/src/out": "->" + outside, "all/logs/keep": "keep", "all/logs/old": absent, "all/cache": absent,
		"counted": "1", "out/count": "1", "added/in/tar": "tar", "added/b.txt": "b",
		"pack.tar": string(files{"in/tar": "tar"}.tar()), "greeting": "hello \"world\"\n",
	})
	index := got(s.index(img))
	for name, want := range map[string]string{"own": "41:42 755", "own/a": "41:42 600", "own/b": "0:0 744", "counted": "7:8 755", "added/in/tar": "7:8 755"} {
		if f := got(index.Stat(name)); fmt.Sprintf("%d:%d %o", f.UID, f.GID, f.Mode) != want {
			t.Errorf("%s is %+v, want %s", name, f, want)
		}
	}
}

func TestRefusalsComeBeforeAnyStep(t *testing.T) {
	outside := files{"secret": "secret"}.write(t, t.TempDir())
	for line, want := range map[string]string{
		"ONBUILD RUN x":                       `"ONBUILD" is not supported`,
		"FETCH x":                             `"FETCH" is not supported`,
		"ADD https://example.invalid/x.git /": "clone a repository with RUN",
		"ADD --checksum=md5:0 http://example.invalid/x /": "is not sha256",
		"RUN --mount=type=secret,id=a,required x":         "given no secrets",
		"RUN --mount=source=../secret,target=/x x":        "outside the Dockerfile's folder",
		"RUN --mount=target=/ x":                          "a target other than /",
		"RUN --security=insecure x":                       "RUN --security is not",
		"COPY --parents a /":                              "COPY --parents is not",
		"COPY --chmod=999 out /":                          "not a mode",
		"COPY ../secret /":                                "outside the Dockerfile's folder",
		"COPY out/secret /":                               "does not exist",
		"COPY " + outside + "/secret /":                   "does not exist",
		"COPY --from=" + outside + " . /":                 "not a registry reference",
		"COPY --from=3 a /":                               "not an earlier stage",
		"COPY one":                                        "at least two arguments",
		"ENV A=${":                                        "missing '}'",
		"RUN <<EOF":                                       "unterminated heredoc",
		"FROM --platform=linux/mips scratch":              "--platform=linux/mips is not",
	} {
		dir := files{"Dockerfile": "FROM scratch\nRUN first\n" + line + "\n", "out": "->" + outside}.write(t, t.TempDir())
		var steps []Step
		_, err := open(t, t.TempDir()).Build(t.Context(), Dockerfile{Context: dir}, nil, recording(&steps))
		if wantError(t, err, filepath.Join(dir, "Dockerfile")+":3: ", want); len(steps) > 0 {
			t.Errorf("%s: a step ran", line)
		}
	}
}

func TestAFailingStepNamesItsLine(t *testing.T) {
	dir := files{"Dockerfile": "FROM scratch AS a\n\nRUN false\nFROM scratch\nCOPY --from=a / /\n"}.write(t, t.TempDir())
	cause := errors.New("exit status 1")
	_, err := open(t, t.TempDir()).Build(t.Context(), Dockerfile{Context: dir}, nil, func(context.Context, Step, io.Writer) error { return cause })
	if !errors.Is(err, cause) || err.Error() != dir+"/Dockerfile:3: RUN: exit status 1" {
		t.Error(err)
	}
}

func TestStepsAreCachedAndRecipesFollowContent(t *testing.T) {
	const text = "FROM scratch\n# é\nRUN one \\\n  more\nCOPY a /\nRUN <<EOF\ntwo\nEOF\n"
	var steps []Step
	cache := t.TempDir()
	build := func(cache, text, a string, wantSteps int) *Image {
		t.Helper()
		dir := files{"Dockerfile": text, "a": a, "unused": fmt.Sprint(len(steps))}.write(t, t.TempDir())
		check(t, os.Chtimes(dir+"/a", time.Now(), time.Unix(int64(len(steps)), 0)))
		img := got(open(t, cache).Build(t.Context(), Dockerfile{Context: dir}, nil, recording(&steps)))
		if len(steps) != wantSteps {
			t.Fatalf("%d steps so far, want %d", len(steps), wantSteps)
		}
		return img
	}
	first := build(cache, text, "a", 2)
	utf16 := got(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
	for _, same := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), utf16} {
		if again := build(cache, same, "a", 2); again.Digest != first.Digest {
			t.Errorf("%q has another digest", same)
		}
	}
	if edited := build(cache, text, "b", 3); edited.Recipe == first.Recipe {
		t.Error("the recipe ignores a copied file")
	}
	if rebuilt := build(t.TempDir(), text, "a", 5); rebuilt.Recipe != first.Recipe || rebuilt.Digest == first.Digest {
		t.Errorf("first %+v, rebuilt %+v", first, rebuilt)
	}
}

func TestAGivenBaseReplacesTheImageAtTheBottom(t *testing.T) {
	s, host := hostOn(t, smallHost(t))
	dir := files{
		"Dockerfile": "FROM /never/pulled AS base\nCOPY tree /\nFROM base\nCOPY --from=host /bin/tool /copied\n", "tree/bin/new": "new",
	}.write(t, t.TempDir())
	img := got(s.Build(t.Context(), Dockerfile{Context: dir}, host, nil))
	expect(t, top(t, s, img), files{"bin": "->usr/bin", "usr/bin/new": "new", "copied": "tool"})
	files{"Dockerfile": "FROM host\nCOPY --from=host /usr/share/private /\n"}.write(t, dir)
	_, err := s.Build(t.Context(), Dockerfile{Context: dir}, nil, nil)
	wantError(t, err, "Dockerfile:2: COPY", "does not exist")
}
