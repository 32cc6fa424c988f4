package models

import (
	"fmt"
	"strings"
	"testing"
)

func TestOnlyTheLatestImagesAreSent(t *testing.T) {
	huge := strings.Repeat("x", maxImageBytes-2)
	messages := []Message{{Images: []string{"a"}}, {Images: []string{huge}}, {Images: []string{"b", "c"}}, {}, {Images: []string{"d"}}}
	for count, want := range map[int]string{0: "[][][][][]", 2: "[][][c][][d]", 20: "[][][b c][][d]"} {
		var got string
		for _, m := range withLatestImages(messages, count) {
			got += fmt.Sprintf("%.1s", m.Images)
		}
		if got != want {
			t.Errorf("at most %d: got %s, want %s", count, got, want)
		}
	}
}
