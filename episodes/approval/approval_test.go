package approval

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

func TestWhatAWebhookIsSentAgain(t *testing.T) {
	t.Setenv(defaultKeyVariable, base64.StdEncoding.EncodeToString(make([]byte, minKey)))
	for first, want := range map[int]string{
		http.StatusNoContent:          "1 <nil>",
		http.StatusServiceUnavailable: "2 <nil>",
		http.StatusUnauthorized:       "1 it answered 401",
		http.StatusTemporaryRedirect:  "1 it answered 307, and redirects are not followed",
	} {
		var calls atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if w.Header().Set("Location", "/elsewhere"); calls.Add(1) == 1 {
				w.WriteHeader(first)
			}
		}))
		err := Options{Webhook: server.URL}.Announce(t.Context(), New(time.Minute))
		if server.Close(); fmt.Sprint(calls.Load(), " ", err) != want {
			t.Errorf("after %d: %d calls and %v, want %s", first, calls.Load(), err, want)
		}
	}
}

func TestOnlyLiveRequestsAreListed(t *testing.T) {
	ctx := t.Context()
	store, err := blob.Open(ctx, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	live, expired, decided := New(time.Hour), New(-time.Second), New(time.Hour)
	for _, err := range []error{live.Post(ctx, store), expired.Post(ctx, store), decided.Post(ctx, store), decided.Withdraw(ctx, store)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if posted, err := Posted(ctx, store); err != nil || len(posted) != 1 || posted[0].ID != live.ID {
		t.Errorf("got %+v, %v", posted, err)
	}
	for content, want := range map[string]string{`{"version":2}`: "upgrade", `{"vers`: "damaged"} {
		if err := store.Put(ctx, live.key(), []byte(content)); err != nil {
			t.Fatal(err)
		}
		if _, err := Posted(ctx, store); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v", content, err)
		}
	}
}

func TestAnActionCannotDisguiseItselfOnATerminal(t *testing.T) {
	r := New(time.Minute)
	r.Action = "rm -r work\r\x1b[2Kls\u202e" + strings.Repeat(" ", maxShown) + "tail"
	notice := r.Notice("run")
	if strings.ContainsAny(notice, "\r\x1b\u202e") || !strings.Contains(notice, "only its start") || !strings.HasSuffix(r.Describe(), `tail"`) {
		t.Errorf("got %q", notice)
	}
}

func TestTheWaitIsFiveMinutesAtMost(t *testing.T) {
	for set, want := range map[time.Duration]time.Duration{0: 5 * time.Minute, time.Hour: 5 * time.Minute, time.Second: time.Second} {
		if got := (Options{Timeout: set}).Wait(); got != want {
			t.Errorf("%v gives %v", set, got)
		}
	}
}
