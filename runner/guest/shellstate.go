package guest

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// maxSection bounds each part of a shell's state. One that is larger does not outlive its shell.
const maxSection = 4 << 20

// shellState is what a shell said of itself, in its own syntax. It is enough to start another shell
// where this one is, but for its jobs, its open files, its limits and its traps.
type shellState struct {
	dir, umask string
	// pushed has a quoted line for each folder that popd would return to, the nearest first.
	pushed string
	// options and shopts are $SHELLOPTS and $BASHOPTS.
	options, shopts string
	// exports are part of variables, unless those are too large.
	exports, variables, functions, aliases string
	// traps do not go on to another shell.
	traps string
	// incomplete says that any part was too large.
	incomplete, variablesTooLarge bool
}

// shellReport is a state, or else the end of the step with that serial number.
type shellReport struct {
	state        *shellState
	serial, code int
}

// readReports reads sections that end in a NUL and begin with a letter, as __reprise_save and
// __reprise_end write them, up to an "e". A step can write there too, so it ignores what it does not know.
func readReports(status io.Reader, reports chan<- shellReport) {
	defer close(reports)
	input, state := bufio.NewReader(status), new(shellState)
	fields := map[byte]*string{
		'd': &state.dir, 'p': &state.pushed, 'm': &state.umask, 'o': &state.options, 's': &state.shopts,
		'x': &state.exports, 'v': &state.variables, 'f': &state.functions, 'a': &state.aliases, 't': &state.traps,
	}
	for {
		section, whole, err := readSection(input)
		if err != nil || section == "e" {
			return
		} else if section == "" {
			continue
		}
		tag, text := section[0], section[1:]
		switch {
		case !whole:
			state.incomplete, state.variablesTooLarge = true, state.variablesTooLarge || tag == 'v'
		case fields[tag] != nil:
			*fields[tag] = strings.TrimSuffix(text, "\n")
		case tag == '.':
			reports <- shellReport{state: new(*state)}
			*state = shellState{}
		case tag == 'c':
			first, second, _ := strings.Cut(text, " ")
			serial, badSerial := strconv.Atoi(first)
			code, badCode := strconv.Atoi(second)
			if badSerial == nil && badCode == nil {
				reports <- shellReport{serial: serial, code: code}
			}
		}
	}
}

// readSection reads up to the next NUL. It returns only the start of a section that is too large.
func readSection(input *bufio.Reader) (section string, whole bool, err error) {
	var text strings.Builder
	for err = bufio.ErrBufferFull; err == bufio.ErrBufferFull; {
		var chunk []byte
		if chunk, err = input.ReadSlice(0); text.Len() <= maxSection {
			text.Write(chunk)
		}
	}
	section, whole = strings.CutSuffix(text.String(), "\x00")
	return section, whole, err
}

// declaredName returns the variable in a statement that `declare -p`, `export -p` or `set` printed, or "".
func declaredName(statement string) string {
	if rest, found := strings.CutPrefix(statement, "declare -"); found {
		_, statement, _ = strings.Cut(rest, " ")
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(statement, "export "), "=")
	if name == "" || name[0] <= '9' || strings.Trim(name, variableBytes) != "" {
		return ""
	}
	return name
}

const variableBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

// isOwnVariable picks those that belong to one process, or that would change how we talk to it.
func isOwnVariable(name string) bool {
	switch name {
	case "_", "BASH", "BASHOPTS", "BASHPID", "BASH_ALIASES", "BASH_CMDS", "BASH_COMMAND", "BASH_EXECUTION_STRING", "BASH_LINENO",
		"BASH_MONOSECONDS", "BASH_REMATCH", "BASH_SOURCE", "BASH_SUBSHELL", "BASH_TRAPSIG", "BASH_XTRACEFD", "DIRSTACK", "EPOCHREALTIME",
		"EPOCHSECONDS", "EUID", "UID", "FUNCNAME", "GROUPS", "HISTCMD", "LINENO", "OPTIND", "PIPESTATUS", "POSIXLY_CORRECT", "PPID",
		"PWD", "RANDOM", "SRANDOM", "SECONDS", "SHELLOPTS", "SHLVL", "TMOUT":
		return true
	}
	return strings.HasPrefix(name, "__reprise_") || strings.HasPrefix(name, "BASH_ARG") || strings.HasPrefix(name, "BASH_VERS")
}

// isAskingAlias matches such as rm='rm -i', under which a command that has no input does nothing.
var isAskingAlias = matcher(`^alias \S+='(\S*/)?(rm|cp|mv|ln)( \S+)* (-[a-zA-Z]*[iI]|--interactive)`, "rm ", "cp ", "mv ", "ln ")

// theirFunctions leaves those of shell.bash out of what `declare -f` printed.
func theirFunctions(functions string) string {
	var kept strings.Builder
	ours := false
	for line := range strings.Lines(functions) {
		ours = ours || strings.HasPrefix(line, "__reprise_") && strings.HasSuffix(line, " () \n")
		if !ours && (!strings.HasPrefix(line, "declare -f") || !strings.Contains(line, " __reprise_")) {
			kept.WriteString(line)
		}
		ours = ours && line != "}\n" && !strings.HasPrefix(line, "} ")
	}
	return kept.String()
}

// lastingOptions are those of `set -o` that the next shell gets.
var lastingOptions = []string{"allexport", "noclobber", "noglob", "physical", "pipefail", "xtrace"}

// script gives the state to a shell that was started with env.
func (s *shellState) script(env []string) string {
	declarations, names := declarations(cmp.Or(s.variables, s.exports))
	removed := []string{"OLDPWD"} // The script's own cd sets it.
	for _, variable := range env {
		name, _, _ := strings.Cut(variable, "=")
		if len(names) > 0 && !names[name] && declaredName(name) != "" && !isOwnVariable(name) {
			removed = append(removed, name)
		}
	}
	script := fmt.Sprintf("cd %s\numask %s\nunset %s\ncommand eval %s\n", quote(s.dir), quote(s.umask), strings.Join(removed, " "), quote(declarations))
	if s.options == "" && s.shopts == "" { // It is not bash.
		return script
	}
	for _, dir := range slices.Backward(strings.Split(s.pushed, "\n")) {
		if dir != "" && dir != "''" {
			script += `\builtin pushd -n ` + dir + "\n"
		}
	}
	options := strings.Split(s.options, ":")
	strict := slices.Contains(options, "errexit") || slices.Contains(options, "nounset")
	// A function may need extglob to be parsed, whether or not that is still on.
	script += fmt.Sprintf("shopt -s extglob\neval %s\n\\builtin shopt -u extglob\n", quote(theirFunctions(s.functions)))
	for name := range strings.SplitSeq(s.shopts, ":") {
		if name != "extdebug" {
			script += fmt.Sprintf("\\builtin shopt -s %s\n", quote(name))
		}
	}
	for _, alias := range statements(s.aliases) {
		script += fmt.Sprintf("\\builtin eval %s\n", quote(`\builtin `+alias))
	}
	for _, name := range options {
		if slices.Contains(lastingOptions, name) && (name != "pipefail" || !strict) {
			script += fmt.Sprintf("\\builtin set -o %s\n", name)
		}
	}
	return script
}

// exportScript gives another shell only the folder and the exported variables.
func (s *shellState) exportScript() string {
	exports, _ := declarations(s.exports)
	return fmt.Sprintf("{ cd %s; command eval %s; } 2>/dev/null\n", quote(s.dir), quote(exports))
}

// forScripts drops what start-up files set for a person at a terminal, and would get in a script's way.
func (s *shellState) forScripts() {
	s.options, s.traps = "", ""
	s.aliases = strings.Join(slices.DeleteFunc(statements(s.aliases), isAskingAlias), "\n")
}

// declarations returns those of a shell's variables that another shell can take, and the names of all.
func declarations(variables string) (script string, names map[string]bool) {
	var kept []string
	names = map[string]bool{}
	for _, statement := range statements(variables) {
		if name := declaredName(statement); name != "" {
			names[name] = true
			if !isOwnVariable(name) {
				kept = append(kept, statement)
			}
		}
	}
	return strings.Join(kept, "\n"), names
}

// statements splits what a shell printed at the line ends that are outside quotes.
func statements(text string) (list []string) {
	var open byte // The quote that is open, with $ for $'.
	start := 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && open != '\'':
			i++
		case open != 0:
			if c == open && c != '$' || c == '\'' && open == '$' {
				open = 0
			}
		case strings.HasPrefix(text[i:], "$'"):
			open = c
			i++
		case c == '\'' || c == '"':
			open = c
		case c == '\n':
			list, start = append(list, text[start:i]), i+1
		}
	}
	if start < len(text) {
		list = append(list, text[start:])
	}
	return list
}

func quote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
