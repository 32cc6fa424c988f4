package wire

import (
	"bytes"
	"encoding/json"
	"testing"

	"pgregory.net/rapid"
)

func TestCompactFormKeepsEveryField(t *testing.T) {
	rapid.Check(t, roundTrip[Request])
	rapid.Check(t, roundTrip[Response])
}

func roundTrip[T any](t *rapid.T) {
	sent := rapid.Make[T]().Draw(t, "message")
	var stream bytes.Buffer
	var received T
	if err := SendCompact(&stream, sent); err != nil {
		t.Fatal(err)
	}
	if err := ReceiveCompact(&stream, &received, MaxMessage); err != nil {
		t.Fatal(err)
	}
	if got, want := plain(received), plain(sent); got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

// plain describes a message, and does not tell an empty slice from none.
func plain(message any) string {
	text, _ := json.Marshal(message)
	for _, empty := range []string{`:[]`, `:""`, `:{}`} {
		text = bytes.ReplaceAll(text, []byte(empty), []byte(":null"))
	}
	return string(text)
}

func TestCompactMessageThatIsCutShortIsRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var whole, cut bytes.Buffer
		_ = SendCompact(&whole, rapid.Make[Response]().Draw(t, "message"))
		body := whole.Bytes()[4:]
		_ = writeChunk(&cut, body[:rapid.IntRange(0, len(body)-1).Draw(t, "length")])
		if err := ReceiveCompact(&cut, new(Response), MaxMessage); err != errMalformed {
			t.Fatalf("got %v", err)
		}
	})
}
