package episodes_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/egress"
)

// spellings are those in which a site echoes a token.
func spellings(token string) []string {
	return []string{token, hex.EncodeToString([]byte(token)), base64.StdEncoding.EncodeToString([]byte(token))}
}

// secretIsSent has no redactor, so that nothing but the proxy keeps the secret out of the record.
func (l lab) secretIsSent() {
	token := "planted-" + rand.Text()
	l.Setenv("TOKEN", token)
	own, other := newSite(l, false), newSite(l, false)
	j := l.job(l.task(nil), running(fetching(own.URL+"/echo"), fetching(other.URL+"/echo"), "env; cat /proc/*/environ"))
	j.Settings.Allow, j.Settings.Secrets = []string{own.address, other.address}, []string{"TOKEN@" + own.address}
	read := audited(l, &j)
	stored := fmt.Sprint(l.ends("fail done", j)) + read()
	if own.token.Load() != token || !strings.HasPrefix(fmt.Sprint(other.token.Load()), "reprise-secret-") {
		l.Errorf("the secret's host was sent %v, and another %v", own.token.Load(), other.token.Load())
	}
	l.contains(stored, unique+" reprise-secret-", "with TOKEN: GET /echo")
	for _, spelling := range spellings(token) {
		if strings.Contains(stored, spelling) {
			l.Errorf("%s is in the record or the audit log", spelling)
		}
	}
}

// TestLockdownMemoryAndDisk has a process in the sandbox send a secret over TLS and keep the echo.
// It then searches the sandbox from outside, and lastly takes the proxy away.
func TestLockdownMemoryAndDisk(t *testing.T) {
	token, host, cache := "planted-"+rand.Text(), newSite(t, true), testenv.Cache(t)
	t.Setenv("TOKEN", token)
	t.Setenv("REPRISE_GUEST", testenv.Guest(t))
	proxying, stopProxy := context.WithCancel(t.Context())
	defer stopProxy()

	r, err := backends.Open(t.Context(), backends.Config{Name: cmp.Or(os.Getenv("REPRISE_TEST_BACKEND"), "container"), Cache: cache})
	must(t, err)
	defer func() { must(t, r.Close()) }()
	start, err := r.Prepare(t.Context(), runner.Environment{
		Image: os.Getenv("REPRISE_TEST_IMAGE"), Interactive: true, Limits: runner.Limits{Memory: 256 << 20, Disk: 32 << 20, Processes: 64},
	})
	must(t, err)
	sandbox, err := start.Restore(t.Context())
	must(t, err)
	defer func() { must(t, sandbox.Close()) }()
	cell, err := sandbox.Policy(t.Context())
	must(t, err)
	must(t, cell.Connect(t.Context(), secretNetwork(proxying, t, host)))
	shell := func(script string) string {
		result, err := cell.Shell(t.Context(), script, nil, stretched(time.Minute))
		must(t, err)
		return result.Stdout.Text()
	}
	out := shell("reply=$(" + fetching(host.URL+"/echo") + `); echo "$reply"; held="memory $reply"; echo "disk $reply" >/tmp/reply; sync`)
	if host.token.Load() != token {
		t.Fatalf("the host was sent %v; the sandbox printed %s", host.token.Load(), out)
	}

	checkpoint, err := sandbox.Checkpoint(t.Context(), rand.Text())
	must(t, err)
	defer func() { must(t, checkpoint.Discard()) }()
	found := finder{"memory " + unique: false, "disk " + unique: false}
	for _, spelling := range spellings(token) {
		found[spelling] = false
	}
	if found.inCheckpoint(t, cache, checkpoint.ID); !found["disk "+unique] {
		t.Error("the search does not find what the checkpoint's disk holds")
	}
	if !checkpoint.KeepsMemory() {
		found.inDescendants(os.Getpid())
	}
	for text, seen := range found {
		if seen != strings.HasSuffix(text, unique) {
			t.Errorf("%q in the sandbox's memory and disk: %v", text, seen)
		}
	}

	if out := shell(fetching(host.URL + "/hello")); out != "hello\n" {
		t.Fatalf("after the checkpoint: %s", out)
	}
	stopProxy()
	before := host.connections.Load()
	if out := shell(fetching(host.URL + "/hello")); strings.Contains(out, "hello") || host.connections.Load() != before {
		t.Errorf("without the proxy: %s, and %d more connections", out, host.connections.Load()-before)
	}
}

// secretNetwork sends the variable TOKEN to a site, until ctx ends.
func secretNetwork(ctx context.Context, t testing.TB, host *site) *runner.Network {
	secret, err := egress.ParseSecret("TOKEN@" + host.address)
	must(t, err)
	rules, err := egress.ParseRules([]string{host.address})
	must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(host.Certificate())
	proxy, err := egress.New(egress.Config{Secrets: []egress.Secret{secret}, RootCAs: roots})
	must(t, err)
	session := proxy.NewSession(rules, nil)
	return &runner.Network{
		CA: proxy.CACert(), Env: []string{"TOKEN=" + secret.Placeholder(), "no_proxy=", "NO_PROXY="},
		Serve: func(life context.Context, conn net.Conn) {
			both, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(life, cancel)()
			proxy.Serve(both, conn, session)
		},
	}
}

// finder notes which of some texts it has come across.
type finder map[string]bool

func (f finder) in(r io.Reader) {
	const overlap = 256
	window := make([]byte, 1<<20)
	for {
		n, err := io.ReadFull(r, window[overlap:])
		for text := range f {
			f[text] = f[text] || bytes.Contains(window[:overlap+n], []byte(text))
		}
		if err != nil {
			return
		}
		copy(window, window[n:])
	}
}

func (f finder) inCheckpoint(t testing.TB, cache, id string) {
	dir := filepath.Join(cache, "store", "entries", "snapshot", strings.TrimPrefix(id, "sha256:"))
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		must(t, err)
		defer func() { _ = file.Close() }()
		if filepath.Ext(path) != ".patch" {
			f.in(file)
			return nil
		}
		frames, err := zstd.NewReader(file) // What follows the last frame only ends the search.
		must(t, err)
		defer frames.Close()
		f.in(frames)
		return nil
	}))
}

// inDescendants searches the writable memory of all the processes below one, where it may be read.
func (f finder) inDescendants(pid int) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, name := range stats {
		stat, _ := os.ReadFile(name)
		var child, parent int
		var state string
		_, _ = fmt.Sscan(string(stat), &child)
		if _, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent); parent != pid {
			continue
		}
		f.inDescendants(child)
		maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", child))
		memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", child))
		if err != nil {
			continue
		}
		for line := range strings.Lines(string(maps)) {
			var from, to int64
			if _, err := fmt.Sscanf(line, "%x-%x rw", &from, &to); err == nil {
				f.in(io.NewSectionReader(memory, from, to-from))
			}
		}
		_ = memory.Close()
	}
}
