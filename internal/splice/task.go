package splice

import (
	"errors"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/fence"
)

// Task is a function to complete. It is not changed once it is made, and is safe for concurrent use.
type Task struct {
	syntax *Syntax
	prefix string
	stop   []string
	// prompt has the prefix's items, without the function itself, whose name is entryPoint.
	prompt     file
	entryPoint string
	// roots are the function, the prompt's helpers and any constructor, all of which the tests may call.
	roots []string
	// tests are the task's, less the function's closing brace if they began with it, as closedByTests says.
	// Their last statement ends at end.
	tests         string
	end           int
	closedByTests bool
	testNames     names
}

// NewTask reads a prefix that ends inside a function, and the tests that follow a completion of it. stop
// lists the texts at which a completion is cut. With none, it ends where the function does.
func NewTask(syntax *Syntax, prefix, tests string, stop []string) (*Task, error) {
	t := &Task{syntax: syntax, prefix: prefix, stop: stop, prompt: syntax.parse(prefix, ""), tests: tests}
	last := len(t.prompt.items) - 1
	if last < 0 || !t.prompt.items[last].isFunction {
		return nil, errors.New("the prompt does not end inside a " + syntax.Name + " function")
	}
	t.entryPoint = t.prompt.items[last].name
	for _, it := range t.prompt.items {
		if it.isFunction {
			t.roots = append(t.roots, it.name)
		}
	}
	if syntax.classes {
		t.roots = append(t.roots, t.prompt.class)
	}
	t.prompt.items = t.prompt.items[:last]
	if t.closedByTests = firstByte(tests) == "}"; t.closedByTests {
		_, t.tests, _ = strings.Cut(tests, "}")
	}
	t.testNames = declaredBy(syntax.split(t.tests))
	t.end = len(t.tests)
	if syntax.endOfTests != nil {
		match := syntax.endOfTests.FindStringIndex(t.tests)
		if match == nil {
			return nil, errors.New("the tests do not end as the benchmark's " + syntax.Name + " tests do")
		}
		t.end = match[0]
	}
	return t, nil
}

// Tests returns the code that follows a reply's Code, with one more statement at the end of the tests.
func (t *Task) Tests(last string) string {
	return t.tests[:t.end] + "\n" + last + "\n" + t.tests[t.end:]
}

// Code returns the code that goes before the Tests, for a reply that has no reasoning in it. The reply may
// continue the prefix, repeat it first, or answer in chat with a whole function or program. isWhole is set
// for the last.
func (t *Task) Code(reply string) (code string, isWhole bool) {
	reply = strings.ReplaceAll(reply, "\r\n", "\n")
	for _, end := range endOfText {
		reply, _, _ = strings.Cut(reply, end)
	}
	trimmed := strings.TrimLeft(reply, " \t\n")
	if rest, repeats := strings.CutPrefix(trimmed, strings.TrimSpace(t.prefix)); repeats {
		// What bigcode-evaluation-harness saves has been cut already, and it runs that as it is.
		rest = beforeFence(strings.TrimPrefix(rest, t.prefix[len(strings.TrimRight(t.prefix, " \t\n")):]))
		return t.continued(rest, t.cut(rest) == rest), false
	}
	blocks := t.blocks(reply)
	if before := beforeFence(reply); len(blocks) == 0 || isCode(before) || depth(t.syntax.mask(before)) < 0 && strings.Contains(before, "\n}") {
		isBody := isCode(before) && t.syntax.layout == indentation // What follows it may well define the function again.
		if plain := withoutProse(before); !isBody && t.syntax.defines(t.parse(plain).items, t.entryPoint) {
			return t.answered([]string{plain}, 0), true
		}
		return t.continued(t.cut(before), true), false
	}
	if rest := slices.DeleteFunc(slices.Clone(blocks), t.isOutline); len(rest) > 0 {
		blocks = rest
	}
	for i, block := range slices.Backward(blocks) {
		if t.syntax.defines(t.parse(block).items, t.entryPoint) {
			return t.answered(blocks, i), true
		}
	}
	return t.continued(blocks[0], t.cut(blocks[0]) == blocks[0]), false
}

// emptyBody matches the end of a function whose body is left out.
var emptyBody = re(`^[^{]*\{\s*(?:\.\.\.\s*)?\}\s*$`)

// isOutline reports whether a block has the function without its code, as an example of use may.
func (t *Task) isOutline(block string) bool {
	return slices.ContainsFunc(t.parse(block).items, func(it item) bool { return it.name == t.entryPoint && emptyBody.MatchString(it.code) })
}

// endOfText lists the special tokens that a server may leave at the end of a reply.
var endOfText = []string{"<|endoftext|>", "<file_sep>", "<|im_end|>"}

var (
	// prose matches a line that starts as a sentence does.
	prose = re(`^\s*(?:[A-Z][a-z']*(?:[,!.:](?:\s|$)|(?: [\w'+#` + "`" + `]+){2}[ ,.:])|\*\*|#+ [A-Z].*:$)`)
	// lateFence matches a fence that opens at the end of a line of prose.
	lateFence = re("(?m)([^\n`\t ] ?)(```[\\w+#]+)$")
)

// blocks returns the fenced blocks of a reply. If any is marked as being in the task's language, the others are left out.
func (t *Task) blocks(reply string) []string {
	var all, own []string
	for _, block := range fence.Blocks(lateFence.ReplaceAllString(reply, "$1\n$2")) {
		if strings.TrimSpace(block.Text) == "" {
			continue
		}
		all = append(all, block.Text)
		if tag, _, _ := strings.Cut(block.Language, " "); slices.Contains(t.syntax.Tags, tag) {
			own = append(own, block.Text)
		}
	}
	if own != nil {
		return own
	}
	return all
}

func beforeFence(text string) string {
	before, _, _ := strings.Cut("\n"+text, "\n```")
	return strings.TrimPrefix(before, "\n")
}

// isCode reports whether a text starts as the body of a function does.
func isCode(text string) bool {
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) != "" {
			return (line[0] == '\t' || strings.HasPrefix(line, "  ")) && !prose.MatchString(line) && !strings.Contains(line, "```")
		}
	}
	return false
}

// withoutProse drops the sentences around code that has no fence.
func withoutProse(text string) string {
	all := slices.Collect(strings.Lines(text))
	isText := func(line string) bool { return strings.TrimSpace(line) == "" || prose.MatchString(line) }
	for len(all) > 0 && isText(all[0]) {
		all = all[1:]
	}
	for len(all) > 0 && isText(all[len(all)-1]) {
		all = all[:len(all)-1]
	}
	return strings.Join(all, "")
}

// cut ends a completion before the first stop token.
func (t *Task) cut(completion string) string {
	end := len(completion)
	for _, token := range t.stop {
		if i := strings.Index(completion, token); i >= 0 {
			end = min(end, i)
		}
	}
	return completion[:end]
}

// parse reads code that stands by itself, and gives its class the name that the tests know.
func (t *Task) parse(text string) file {
	if t.syntax.noise != nil {
		text = t.syntax.noise.ReplaceAllString(text, "")
	}
	f := t.syntax.parse(text, t.entryPoint)
	if f.class != "" && f.class != t.prompt.class {
		own := re(`\b` + f.class + `\b`)
		for i := range f.items {
			f.items[i].text = own.ReplaceAllString(f.items[i].text, t.prompt.class)
			f.items[i].name = own.ReplaceAllString(f.items[i].name, t.prompt.class)
		}
	}
	return f
}
