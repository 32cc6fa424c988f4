package final

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/boxed"
	"github.com/reprise/reprise/scoring/internal/maths"
)

// maxStatements is how many statements of an answer are read: the first and the last of a reply.
const maxStatements = 50

var (
	// statement matches what leads up to a chosen option. Its group is set if the option is called wrong.
	statement = regexp.MustCompile(`(?i)(\b(?:incorrect|wrong) )?(?:\b(?:answer|(?:correct|best|right|closest|final|my) (?:option|choice|statement))\b` +
		`(?:(?: to (?:this|the|your) question| here)?[*"]*(?: is\b| would be\b| should be\b| must be\b|:)|\**[ \t]*\n)|<answer>|####|\bI(?: would|'d| will|'ll)? (?:choose|pick|select|go with)\b|答案[是为]?|故选)`)
	conclusion    = regexp.MustCompile(`^answer is \(?[A-Z]\)?\.?[ \t\r]*\n`)
	secondThought = regexp.MustCompile(`(?i)\b(?:wait|actually|mistake|however|but|no|sorry|oops|hmm+|instead|wrong|correct\w*|final|re-?(?:check|consider|think|eval|read|exam)\w*|second thoughts?|double-check\w*)\b`)
	typesetting   = regexp.MustCompile(`\\(?:text(?:bf|it|rm)?|math(?:rm|bf|it)|boxed|left|right)\b|\\[][(), ;]|[*${}"“”` + "`]|</?[bi]>")
	// label matches a letter at the start of a text: in brackets, or with what follows it.
	label = regexp.MustCompile(`^[\s:：_'-]*(?i:(?:actually|therefore|thus|then|clearly|most likely|likely|probably|indeed),? )?(?i:(?:option|choice|letter|answer):? *)?` +
		`(?:[(\[（] *([A-Za-z]) *[)\]）]|\(?([A-Z])(?:$|[\s.,:;!)）_'<。，/&—–-])|([a-z])(?:\)|\.?[ \t]*(?:\n|$)))`)
	// secondLabel matches another letter right after the first, and alternative one that an "or" offers later in the sentence.
	secondLabel = regexp.MustCompile(`^[\s.,;/&(]*(?:(?:and|or|and/or|maybe|perhaps|possibly|also|[Oo]ption) +)*(?:\(([A-Z])\)|([A-Z])\b)( +(?:is|are|was|would|does|can|has|isn't)\b)?`)
	alternative = regexp.MustCompile(`(?:\bor|\band|\bbut|[,;.] *(?:[Oo]r|[Mm]aybe))(?: it| could| might| may| also| be| maybe| perhaps| possibly| [Oo]ption)* +(?:\(([A-Z])\)|([A-Z])(?:[.:)]|$))( +(?:is|are)\b)?`)
	// named matches a letter that a sentence picks out.
	named    = regexp.MustCompile(`(?:^|\W)\(([A-Z])\)|\*\*([A-Z])(?:\*\*|[.):])|\b(?:[Oo]ption|[Cc]hoice) ([A-Z])\b|\b([A-Z]) is (?:the )?(?:correct|right|best|answer)|\bis:? ([A-Z])\.?$`)
	denial   = regexp.MustCompile(`(?i)\b(?:not|incorrect|wrong|false|cannot|eliminate\w*|rule[sd]? out|neither)\b|n't\b`)
	sentence = regexp.MustCompile(`[\pL)]{2}[.!?]\s+\p{Lu}|\n`)
	// supposition matches the start of a sentence about another question.
	supposition = regexp.MustCompile(`\b(?:If|Had)\b[^.\n]*$`)
	// discussed matches an option that a sentence is about, and upheld one that it calls right.
	discussed = regexp.MustCompile(`^\W*(?:[Oo]ption |[Cc]hoice )?\(?[A-Z][)*]* (?:is|was|gives|would|has)\b`)
	upheld    = regexp.MustCompile(`\b([A-Z])[)*]* is (?:the )?(?:correct|right|best)\b`)
	// nextQuestion matches where a model that continues few-shot examples makes up another.
	nextQuestion = regexp.MustCompile(`(?:(?i:answer is|answer:) *[$\\(]*(?:[A-Z]\b|-?\d)[^\n]*|(?:#### -?\d|\\boxed\{)[^\n]*|^\s*\(?[A-Z][.)]?)(\n)\s*(?:Question:|Q:|Problem:(?s:.*?)\nSolution:)`)
	listedOption = regexp.MustCompile(`(?m)^[\s*-]*\(?[A-Z][.):]`)
	loneLetter   = regexp.MustCompile(`^\(?([A-J])\)?$`)
	// goesOn matches what makes a word or a variable of the letter before it.
	goesOn  = regexp.MustCompile(`^(?:[-_'][\pL\d]| *\\[a-z]| *[+=^<>] *[\pL\d\\]+(?:$|[^>\pL])| - .$|\.\pL\.)`)
	article = regexp.MustCompile(`^ +\pL`)
	reason  = regexp.MustCompile(`^ +(?:because|since|as|is|and|or|which)\b`)
)

// CutAtNextQuestion drops the questions that a model makes up after its answer, and reports whether there were any.
func CutAtNextQuestion(reply string) (string, bool) {
	if next := nextQuestion.FindStringSubmatchIndex(reply); next != nil {
		return reply[:next[2]], true
	}
	return reply, false
}

// Options holds the texts of A, B and so on. Its methods return a letter, "A or B" for a hedge, or "".
type Options []string

// Stated reads the statements and the box that name an option. The last counts, except that "the answer is (X)" at the
// end of a line stands until the reply takes it back: MMLU-Pro's evaluator reads the first, as models go on after it.
func (o Options) Stated(reply string) (letter string) {
	box, hasBox := boxed.Find(reply)
	statements := statement.FindAllStringSubmatchIndex(reply, -1)
	if len(statements) > maxStatements {
		statements = slices.Delete(statements, maxStatements/2, len(statements)-maxStatements/2)
	}
	at, searched, settled := -1, 0, false
	for _, match := range statements {
		got := o.leading(reply[match[1]:])
		supposed := letter != "" && strings.HasSuffix(reply[:match[1]], " would be") && supposition.MatchString(lastBytes(reply[:match[0]], 200))
		if got == "" || match[2] >= 0 || supposed {
			continue
		}
		if !settled || secondThought.MatchString(reply[searched:min(len(reply), match[1]+len(" actually"))]) {
			letter, at, settled = got, match[0], conclusion.MatchString(reply[match[0]:min(len(reply), match[0]+30)])
		}
		searched = match[1]
	}
	if hasBox && box.At > at {
		return cmp.Or(o.leading(box.Last), letter)
	}
	return cmp.Or(letter, o.leading(box.Last))
}

// Implied reads a reply without a statement: by its last line, its first, or the one option that its last sentence names.
func (o Options) Implied(reply string) string {
	reply = strings.TrimSpace(reply)
	last := reply[strings.LastIndexByte(reply, '\n')+1:]
	right := ""
	if all := upheld.FindAllStringSubmatch(reply, 2); len(all) == 1 && o.has(all[0][1]) {
		right = all[0][1]
	}
	if len(listedOption.FindAllString(reply, 2)) < 2 {
		for _, line := range []string{last, reply} {
			first, _, _ := strings.Cut(line, "\n")
			if got := o.leading(line); got != "" && right != "" && discussed.MatchString(first) {
				return right
			} else if got != "" && (!denial.MatchString(first) || o.quotes(first, got)) {
				return got
			}
		}
	}
	if quoted := o.labelled(reply); len(quoted) == 1 {
		return quoted[0]
	}
	last = lastBytes(last, maxPassage)
	if ends := sentence.FindAllStringIndex(last, -1); ends != nil {
		last = last[ends[len(ends)-1][1]-1:]
	}
	var letters []string
	for _, match := range named.FindAllStringSubmatchIndex(last, -1) {
		letter, before := string(named.ExpandString(nil, "$1$2$3$4$5", last, match)), last[:match[0]]
		clause, _, _ := strings.Cut(last[strings.LastIndexAny(before, ",;")+1:], ",")
		if o.has(letter) && !slices.Contains(letters, letter) && (!denial.MatchString(clause) || o.quotes(last, letter)) {
			letters = append(letters, letter)
		}
	}
	return cmp.Or(strings.Join(letters, " or "), right)
}

// labelled returns the letters that a reply gives together with their option's text, as in "C. Sulfur".
func (o Options) labelled(reply string) (letters []string) {
	for i, option := range o {
		letter := string(rune('A' + i))
		for _, mark := range []string{". ", ") "} {
			before, after, found := strings.Cut(reply, letter+mark+strings.TrimRight(option, ". "))
			rest, _, _ := strings.Cut(after, "\n")
			if found && option != "" && !denial.MatchString(lastBytes(before, 20)+rest[:min(len(rest), 20)]) {
				letters = append(letters, letter)
			}
		}
	}
	return letters
}

func (o Options) has(letter string) bool { return len(letter) == 1 && int(letter[0]-'A') < len(o) }

func (o Options) text(letter string) string {
	return strings.TrimRight(strings.TrimSpace(typesetting.ReplaceAllString(o[letter[0]-'A'], "")), ".")
}

// quotes reports whether a sentence holds the text of an option.
func (o Options) quotes(sentence, letter string) bool {
	return o.has(letter) && len(o.text(letter)) > 3 && strings.Contains(strings.ToLower(sentence), strings.ToLower(o.text(letter)))
}

// leading reads the option that a text starts with, by its letter or by all of its words.
func (o Options) leading(text string) string {
	text = text[:min(len(text), maxPassage)]
	line, _, _ := strings.Cut(strings.TrimLeft(text, " \t\r\n*:"), "\n")
	line, _, _ = strings.Cut(line, "</answer>")
	text = typesetting.ReplaceAllString(text, "")
	match := label.FindStringSubmatchIndex(text)
	if match == nil || len(strings.TrimSpace(typesetting.ReplaceAllString(line, ""))) > len("(A).") {
		if i := o.spelled(undecorated(line)); i >= 0 {
			return string(rune('A' + i))
		}
	}
	if match == nil {
		return ""
	}
	letter, end := strings.ToUpper(string(label.ExpandString(nil, "$1$2$3", text, match))), match[1]
	if bare := match[4] >= 0; bare {
		end = match[5]
		rest := text[end:]
		first, _, _ := strings.Cut(rest, "\n")
		if goesOn.MatchString(rest) || (letter == "A" || letter == "I") && article.MatchString(rest) && !reason.MatchString(rest) && !o.quotes(first, letter) {
			return ""
		}
	}
	if !o.has(letter) || letter == "A" && listsOptions(text) {
		return ""
	}
	if other := o.hedge(letter, text[end:]); other != "" {
		return letter + " or " + other
	}
	return letter
}

// spelled returns the index of the only option that has this text, or -1.
func (o Options) spelled(text string) int {
	same := func(option string) bool {
		return option != "" && text != "" && len(text) < 2*len(option)+20 && maths.SameText(option, text)
	}
	if i := slices.IndexFunc(o, same); i >= 0 && !slices.ContainsFunc(o[i+1:], same) {
		return i
	}
	return -1
}

// listsOptions reports whether a text goes through the options from a new line, and so chooses none.
func listsOptions(text string) bool {
	rest := strings.TrimLeft(text, " \t\r:")
	return strings.HasPrefix(rest, "\n") && len(listedOption.FindAllString(rest, 3)) > 2 &&
		strings.Contains(strings.Join(listedOption.FindAllString(rest, 2), ""), "B")
}

// hedge returns another letter that the rest of a sentence offers beside the chosen one.
func (o Options) hedge(letter, rest string) string {
	rest, _, _ = strings.Cut(strings.TrimPrefix(rest, ")"), "\n")
	if own := strings.ToLower(o.text(letter)); own != "" { // An option may itself read "A and B".
		if after := strings.TrimLeft(rest, " .:)-"); len(after) >= len(own) && strings.EqualFold(after[:len(own)], own) {
			rest = after[len(own):]
		}
	}
	match := secondLabel.FindStringSubmatch(rest)
	if match != nil && (strings.HasPrefix(rest, ".") || match[2] != "" && article.MatchString(rest[len(match[0]):]) && !reason.MatchString(rest[len(match[0]):])) {
		match = nil // "B. A cell divides" goes on in words.
	}
	if end := sentence.FindStringIndex(rest); end != nil {
		rest = rest[:end[1]-1]
	}
	for _, match := range append(alternative.FindAllStringSubmatch(strings.TrimSpace(rest), -1), match) {
		if match != nil && match[3] == "" && o.has(match[1]+match[2]) && match[1]+match[2] != letter {
			return match[1] + match[2]
		}
	}
	return ""
}

// expectedLetter returns the letter that an answer such as "B" or "\text{(B)}" is, or "".
func expectedLetter(answer string) string {
	if match := loneLetter.FindStringSubmatch(strings.TrimSpace(typesetting.ReplaceAllString(answer, ""))); match != nil {
		return match[1]
	}
	return ""
}

// letter reads a final answer to a question that has its options in its own text.
func (f Answer) letter() string {
	unknown := make(Options, len("ABCDEFGHIJ"))
	if f.Marked {
		return unknown.leading(f.text)
	}
	return cmp.Or(unknown.Stated(f.text), unknown.Implied(f.text))
}
