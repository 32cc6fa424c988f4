package trace

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// settingsParts has, for each file, pieces that are the project's own and pieces that are the runner's. All have a word of their own.
var settingsParts = map[string]struct {
	own, runners []string
	join         func([]string) string
}{
	"setup.cfg": {
		[]string{"[metadata]\nname = OWN0", "[flake8] # pytest\r\nignore = OWN1", "[options]\ninstall_requires =\n  pytest\n  OWN2"},
		[]string{"[tool:pytest]\naddopts = RUNNER0", "[pytest] ; note\r\naddopts =\n  [x]y\n  RUNNER1", "[x]\u2028[tool:pytest]\vaddopts = RUNNER2"},
		func(parts []string) string { return strings.Join(parts, "\n") },
	},
	"pyproject.toml": {
		[]string{"[project]\nname = 'OWN0'", "[tool.ruff]\nx = ['OWN1']", "[build-system]\nrequires = ['pytest', 'OWN2']"},
		[]string{"[tool.pytest.ini_options]\naddopts = 'RUNNER0'", "[ \"tool\" . \"\\u0070ytest\" . a ]\nb = 'RUNNER1'", "[[tool.pytest.c]]\nd = 'RUNNER2'"},
		func(parts []string) string { return strings.Join(parts, "\n") + "\n" },
	},
	"package.json": {
		[]string{`"name": "OWN0"`, `"dependencies": {"jest": "OWN1"}`, `"main": "OWN2"`},
		[]string{`"scripts": {"test": "RUNNER0"}`, `"jest": {"testMatch": ["RUNNER1"]}`, `"\u006docha": {"spec": "RUNNER2"}`},
		func(parts []string) string { return "{" + strings.Join(parts, ",") + "}" },
	},
}

func TestSettingsAreThePolicysButForTheRunners(t *testing.T) {
	for name, parts := range settingsParts {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			draw := func(label string) string {
				all := rapid.Permutation(append(parts.own[:3:3], parts.runners...)).Draw(t, label)
				return parts.join(all[:rapid.IntRange(0, len(all)).Draw(t, "count")])
			}
			policy, image := draw("policy"), draw("image")
			text, differs := settingsFilters[name](policy, image)
			var changed bool
			for _, digit := range []string{"0", "1", "2"} {
				own, runners := "OWN"+digit, "RUNNER"+digit
				if strings.Contains(text, own) != strings.Contains(policy, own) || strings.Contains(text, runners) != strings.Contains(image, runners) {
					t.Fatalf("got %q", text)
				}
				changed = changed || strings.Contains(policy, runners) != strings.Contains(image, runners)
			}
			if changed && !differs {
				t.Fatal("a change of the runner's settings is not reported")
			}
			if _, differs := settingsFilters[name](policy, policy); differs {
				t.Fatal("an unchanged file is reported")
			}
		}))
	}
}
