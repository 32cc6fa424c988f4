package hostfs

import (
	"os"
	"slices"
	"testing"
)

func TestOnlyAUsersOwnFoldersAreHidden(t *testing.T) {
	link := t.TempDir() + "/link"
	if err := os.Symlink("/usr/share", link); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string][]string{
		"": nil, "/": nil, "/usr": nil, "/usr/bin": nil, "/usr/local": nil, t.TempDir(): nil,
		"/usr/bin/no-such-file":  {"/usr/bin/no-such-file"},
		link + "/no-such/runs/a": {"/usr/share/no-such"},
	} {
		if got := (View{}).HidingAround(name).Hidden; !slices.Equal(got, want) {
			t.Errorf("%q hides %q, want %q", name, got, want)
		}
	}
	for name, want := range map[string]bool{
		"/usr/src": true, "/usr/src/app": true, "/usr/local/lib/python3.12/site-packages/bench": true, "/usr/local/home": true,
		"/usr/local/lib/python3.12/site-packages": false, "/usr/lib/x86_64-linux-gnu": false, "/usr/local/bin": false, "/home/me": false,
	} {
		if canHide(name) != want {
			t.Errorf("%s: want %t", name, want)
		}
	}
}
