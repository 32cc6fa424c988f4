package guest

import (
	"slices"
	"strings"
)

// Most steps only run programs, and reporting the shell's state after one would cost more than the step
// does. This file tells those apart. It errs on the side of a report.

// shellWords are bash's keywords, and those of its builtins that can change its state. Only the ones
// that consist of nameBytes are listed.
const shellWords = " . alias bg bind break builtin caller case cd command compgen complete compopt continue coproc declare dirs disown" +
	" do done elif else enable esac eval exec exit export fc fg fi for function getopts hash history if in jobs kill let local" +
	" logout mapfile popd printf pushd read readarray readonly return select set shift shopt source suspend test then time trap" +
	" typeset ulimit umask unalias unset until wait while "

// isSimple reports whether a script leaves a bash that is in this state as it is. An empty one asks for a report.
func (s *shellState) isSimple(script string) bool {
	if s == nil || s.incomplete || s.hasTraps() {
		return false
	}
	for option := range strings.SplitSeq(s.options, ":") {
		if !slices.Contains([]string{"", "braceexpand", "hashall", "interactive-comments", "noclobber", "noglob", "pipefail"}, option) {
			return false
		}
	}
	names, ok := commandNames(script)
	return ok && len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool {
		return strings.Contains(shellWords, " "+name+" ") || strings.HasPrefix(name, "__reprise_") ||
			strings.Contains("\n"+s.functions, "\n"+name+" ()") || strings.Contains(s.aliases, " "+name+"=")
	})
}

// hasTraps reports whether a signal runs a command of a step's, which it may do at any time.
func (s *shellState) hasTraps() bool {
	return slices.ContainsFunc(statements(s.traps), func(trap string) bool {
		return !strings.HasPrefix(trap, `trap -- '' `) && !strings.HasPrefix(trap, `trap -- '{ \__reprise_`) &&
			!strings.HasPrefix(trap, `trap -- '{ if \__reprise_`) && !strings.HasPrefix(trap, `trap -- '{ case $- in *e*) if \__reprise_`)
	})
}

const (
	nameBytes  = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./+-:"
	blanks     = " \t"
	separators = ";&|\n"
)

// commandNames returns the first word of each command of a script. It refuses one with anything but lists and
// pipelines of simple commands: an assignment, an expansion that could hold one, a group, a comment or a here-document.
func commandNames(script string) (names []string, ok bool) {
	for {
		if script = strings.TrimLeft(script, blanks+separators); script == "" {
			return names, true
		}
		rest := strings.TrimLeft(script, nameBytes)
		if rest != "" && !strings.Contains(blanks+separators, rest[:1]) {
			return nil, false
		}
		names = append(names, script[:len(script)-len(rest)])
		if script, ok = skipArguments(rest); !ok {
			return nil, false
		}
	}
}

// skipArguments returns what follows the arguments and redirections at the start of a script.
func skipArguments(script string) (rest string, ok bool) {
	var quote byte
	for i := 0; i < len(script); i++ {
		switch c := script[i]; {
		case c >= 0x80 && strings.HasPrefix(script[i+1:], `\`): // In some encodings, the two are one character.
			return "", false
		case quote != 0 && c == quote:
			quote = 0
		case quote == '\'':
		case c == '$' || c == '`' || c == '\\' && strings.HasPrefix(script[i+1:], "\n"):
			return "", false
		case c == '\\':
			i++
		case quote != 0:
		case c == '\'' || c == '"':
			quote = c
		case strings.HasPrefix(script[i:], "<<") || strings.IndexByte("(){}#", c) >= 0:
			return "", false
		case strings.IndexByte(separators, c) >= 0:
			return script[i:], true
		}
	}
	return "", quote == 0
}
