package wire

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
)

func TestTaggedRequestsMixWithJSONAndAnotherLayoutIsRefused(t *testing.T) {
	sent := Request{Cell: "policy", Shell: &Command{Script: "echo first", Env: []string{"A=b"}}}
	var stream bytes.Buffer
	if err := errors.Join(SendTagged(&stream, sent), Send(&stream, sent), SendTagged(&stream, sent)); err != nil {
		t.Fatal(err)
	}
	stream.Bytes()[5]++ // This is in the first message's checksum.
	if _, err := ReceiveTagged(&stream, new(Request), MaxMessage); !errors.Is(err, ErrOtherLayout) {
		t.Errorf("a request with another tag gave %v", err)
	}
	for _, want := range []bool{false, true} {
		var received Request
		if compact, err := ReceiveTagged(&stream, &received, MaxMessage); err != nil || compact != want || !reflect.DeepEqual(received, sent) {
			t.Errorf("got %s, want %s: %v", plain(received), plain(sent), err)
		}
	}
}

func TestLayoutCoversTheOrderOfNestedFields(t *testing.T) {
	var one, other strings.Builder
	describe(&one, reflect.TypeFor[struct{ In []*struct{ A, B int } }]())
	describe(&other, reflect.TypeFor[struct{ In []*struct{ B, A int } }]())
	if one.String() == other.String() {
		t.Errorf("both are %s", &one)
	}
}
