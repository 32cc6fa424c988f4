package egress

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func mustRules(t testing.TB, texts string) Rules {
	t.Helper()
	rules, err := ParseRules(strings.Fields(texts))
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestMalformedRulesAreRefused(t *testing.T) {
	for _, text := range []string{
		"", ":", "a.test:", "a.test:0", "a.test:65536", "a.test:http", "https://a.test", "a.test/path", "a b", "a.test,b.test", "u@a.test",
		"*a.test", "a.*.test", "*.", "*.*", ".test", "a..test", "-a.test", "bücher.test", "\u212a.test", "127.1", "0x7f000001", "010.0.0.1",
		"10.0.0.0/33", "10.0.0.1/8", "::ffff:10.0.0.0/104", "fe80::1%eth0", "[::1", "[::1]x", strings.Repeat("a", 64) + ".test",
	} {
		if _, err := ParseRules([]string{"ok.test", text}); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", text)) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestWhatRulesAllowAndCover(t *testing.T) {
	rules := mustRules(t, "A.test. *.b.test c.test:443 :8443 10.1.0.0/16:5432 [2001:db8::1]:80")
	for text, want := range map[string]bool{
		"a.test:1": true, "a.TEST.:1": true, "x.a.test:1": false, "xa.test:1": false, "a.test.x:1": false,
		"x.y.b.test:1": true, "b.test:1": false, "xb.test:1": false, "c.test:443": true, "c.test:80": false, "z.test:8443": true,
		"10.1.2.3:5432": true, "[::ffff:10.1.2.3]:5432": true, "10.1.2.3:80": false, "10.2.0.0:5432": false, "[2001:db8:0::1]:80": true,
	} {
		target, err := parseTarget(text, 0)
		if err != nil || rules.allow(target) != want || rules.Covers(text) != want {
			t.Errorf("%s: want %v (%v)", text, want, err)
		}
	}
	rules = mustRules(t, "a.test:443 *.b.test 10.1.0.0/16")
	for wish, want := range map[string]bool{"a.test": true, "*.a.test": false, "*.x.b.test": true, "*": false, "10.1.1.0/24": true, "10.0.0.0/8": false, "?": false} {
		if rules.Covers(wish) != want {
			t.Errorf("the wish %s: want %v", wish, want)
		}
	}
	if all := mustRules(t, "*"); !all.Covers("*") || !all.Covers("*.a.test") || all.Covers("10.0.0.1") || (Rules{}).Covers("a.test") {
		t.Error(`"*" must cover all that is public, and no rules nothing`)
	}
}

func TestAnyRuleThatParsesCoversItself(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "test", ".", "*", "*.", ":", ":80", "[", "]", "::1", "10.0.0.0", "/8", "/", "%", " "})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(pieces, 0, 4).Draw(t, "pieces"), "")
		if rules, err := ParseRules([]string{text}); rules.Covers(text) != (err == nil) {
			t.Fatalf("%q: %v", text, err)
		}
	})
}

func TestSecretsAreCheckedAndNeverPrinted(t *testing.T) {
	t.Setenv("TOKEN", token)
	t.Setenv("SHORT", "abc")
	t.Setenv("LINES", "one line\nand another")
	for _, spec := range []string{"TOKEN", "TOKEN@", "TOKEN@*.a.test", "TOKEN@*", "TOKEN=" + token + "@a.test", "UNSET_TOKEN@a.test", "SHORT@a.test", "LINES@a.test"} {
		if _, err := ParseSecret(spec); err == nil || strings.Contains(err.Error(), token) {
			t.Errorf("%s: got %v", spec, err)
		}
	}
	secret, err := ParseSecret("TOKEN@A.test:8080")
	encoded, _ := json.Marshal([]Secret{secret})
	if printed := fmt.Sprintf("%v %#v %s", secret, secret, encoded); err != nil || !strings.HasPrefix(printed, "TOKEN@a.test:8080 ") || strings.Contains(printed, token) {
		t.Errorf("got %s, %v", printed, err)
	}
}

// Nothing is dialled here: route only decides.
func TestSpecialAddressesMustBeGivenAsAddresses(t *testing.T) {
	for _, text := range []string{
		"127.0.0.9", "0.0.0.0", "10.9.9.9", "172.31.0.9", "192.168.9.9", "169.254.9.9", "100.64.9.9", "224.0.0.9", "255.255.255.255",
		"::", "::1", "::ffff:127.0.0.9", "::10.9.9.9", "fd00::9", "fe80::9", "ff02::9", "64:ff9b::a09:909", "2002:a09:909::", "2001::9", ownAddress.String(),
	} {
		address := netip.MustParseAddr(text)
		w := newWorld(t, Config{})
		w.addresses = []netip.Addr{address}
		w.proxy.own = append(w.proxy.own, ownAddress)
		for rules, want := range map[string]bool{"a.test": false, "* 0.0.0.0/0 ::/0": false, "a.test [" + text + "]:81": false, "a.test " + text: true} {
			for _, host := range []string{"a.test", text} {
				target, _ := parseHost(host, 80)
				if route, err := w.proxy.NewSession(mustRules(t, rules), nil).route(t.Context(), target); (route != nil) != want {
					t.Errorf("%s at %s under %q: got %v, %v", host, text, rules, route, err)
				}
			}
		}
	}
}
