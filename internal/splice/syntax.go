// Package splice makes one source file of a prompt, a model's reply and tests, in the languages of
// MultiPL-E and HumanEvalPack. It does not parse them: it tells comments and strings from code, splits
// the code into top-level items, and finds the name that each declares.
package splice

import (
	"regexp"
	"sync"
)

// layout says how a language's top-level items end.
type layout int

const (
	// semicolons: at a semicolon or a closing brace, outside any brackets.
	semicolons layout = iota
	// lines: at the end of a line, outside any brackets.
	lines
	// indentation: before the next line that is not indented. It is for languages whose brackets cannot be
	// counted without parsing them.
	indentation
)

// Syntax is what this package knows of one language.
type Syntax struct {
	// Name is the language's, and Tags are those by which a fenced block names it, the usual one first.
	Name string
	Tags []string

	layout layout
	// classes says that functions are members of a class, and script that statements may stand outside any function.
	classes, script bool
	// opaque matches a comment, which is its first group, or a literal. A second group is code before the literal.
	opaque *regexp.Regexp
	// function and other match the start of an item that declares a function, or else a type or a variable.
	// The group that matched is its name.
	function, other *regexp.Regexp
	// imports matches the start of an item that must stand at the top of the file.
	imports *regexp.Regexp
	// noise matches what only a file of its own can have, such as an export.
	noise *regexp.Regexp
	// endOfTests, if set, matches what follows the tests' last statement.
	endOfTests *regexp.Regexp
}

// Every pattern for a comment or a long literal also matches one that is never closed, which keeps the search linear.
const (
	slashComments = `(//.*|/\*(?s:.*?)(?:\*/|\z))`
	hashComments  = `((?m:^|[ \t])#.*)`
	double        = `|"(?:\\(?s:.)|[^"\\\n])*"?`
	single        = `|'(?:\\(?s:.)|[^'\\\n])*'?`
	character     = `|'(?:\\.[\w{}]{0,8}|[^'\\\n])'`
	tripled       = `|"""(?s:.*?)(?:"""|\z)`
	template      = "|`(?:\\\\(?s:.)|[^`\\\\])*`?"
	slashed       = `|((?:[(,=:!&|?\[>]|\breturn)\s{0,40})/(?:\\.|\[(?:\\.|[^\]\\\n])*\]?|[^/*\\\[\n])(?:\\.|\[(?:\\.|[^\]\\\n])*\]?|[^/\\\[\n])*/?`

	// cFunction matches a return type, a name and parameters. A method with @Override is called by no name of ours.
	cFunction  = `^(?:@Suppress\w+\(.*?\)\s*)?[\w\s:<>,*&\[\]?.]*[\w>\]*&?]\s*[\s*&](\w+)\s*\(`
	cOther     = `^(?:template\s*<.*>\s*)?(?:\w+\s+)*?(?:class|struct|enum|interface|record)\s+(\w+)|^[\w\s:<>,*&\[\]?.]*[\s*&](\w+)\s*[=;\[{]`
	endOfClass = `\}\s*\}\s*$`
	rustStart  = `^(?:#\[.*?\]\s*)*(?:pub(?:\(\w+\))?\s+)?`
)

var re = regexp.MustCompile

func javaScript(name string, tags ...string) *Syntax {
	return &Syntax{
		Name: name, Tags: tags, layout: lines, script: true, opaque: re(slashComments + slashed + double + single + template),
		function: re(`^(?:async\s+)?function[\s*]+([\w$]+)|^(?:(?:const|let|var)\s+)?([\w$]+)\s*(?::.*?)?=\s*(?:async\s*)?(?:function\b|(?:<.*>)?\([^()]*\)[^=;]*=>|[\w$]+\s*=>)`),
		other:    re(`^(?:declare\s+)?(?:const|let|var|class|type|interface|enum)\s+([\w$]+)`),
		noise:    re(`(?m)^export\s+(?:default\s+\w+;?$|\{.*\};?$|default\s+)?`),
	}
}

// Syntaxes returns each language by the extension of its files. Its patterns are compiled at the first call.
var Syntaxes = sync.OnceValue(func() map[string]*Syntax {
	return map[string]*Syntax{
		"cpp": {
			Name: "C++", Tags: []string{"cpp", "c++", "cc", "cxx", "c"}, opaque: re(slashComments + `|R"\((?s:.*?)(?:\)"|\z)` + double + character),
			function: re(cFunction), other: re(cOther), imports: re(`^#\s*include|^using namespace std\b`), endOfTests: re(`(?:return 0;\s*)?\}\s*$`),
		},
		"cs": {
			Name: "C#", Tags: []string{"csharp", "cs", "c#"}, classes: true, opaque: re(slashComments + `|@"[^"]*"?` + double + character),
			function: re(cFunction), other: re(cOther), imports: re(`^using\s`), noise: re(`(?m)^namespace [\w.]+;`), endOfTests: re(endOfClass),
		},
		"go": {
			Name: "Go", Tags: []string{"go", "golang"}, layout: lines, opaque: re(slashComments + double + character + "|`[^`]*`?"),
			function: re(`^func\s+(\w+)`), other: re(`^(?:type|var|const)\s+(\w+)|^func\s*\((?:\w+\s+)?\*?(\w+)`), imports: re(`^(?:package|import)\b`),
		},
		"java": {
			Name: "Java", Tags: []string{"java"}, classes: true, opaque: re(slashComments + tripled + double + character),
			function: re(cFunction), other: re(cOther), imports: re(`^import\s`), noise: re(`(?m)^package [\w.]+;`), endOfTests: re(endOfClass),
		},
		"js": javaScript("JavaScript", "javascript", "js", "node"),
		"lua": {
			Name: "Lua", Tags: []string{"lua"}, layout: indentation, script: true, opaque: re(`(--\[\[(?s:.*?)(?:\]\]|\z)|--.*)` + double + single),
			function: re(`^(?:local\s+)?(?:function\s+(\w+)\s*\(|(\w+)\s*=\s*function\b)`), other: re(`^local\s+(\w+)`), noise: re(`(?m)^return \w+\s*\z`),
			endOfTests: re(`end\s+os\.exit\(.*\)\s*$`),
		},
		"php": {
			Name: "PHP", Tags: []string{"php"}, layout: lines, script: true, opaque: re(`(//.*|#.*|/\*(?s:.*?)(?:\*/|\z))` + double + single),
			function: re(`^function\s+&?(\w+)`), other: re(`^class\s+(\w+)|^\$(\w+)\s*=`), imports: re(`^<\?php|^declare\b`), noise: re(`(?m)^\s*<\?php|^\?>`),
		},
		"pl": {
			Name: "Perl", Tags: []string{"perl", "pl"}, layout: indentation, script: true, opaque: re(hashComments + double + single),
			function: re(`^sub\s+(\w+)`), other: re(`^my\s+[$@%](\w+)`),
		},
		"py": {
			Name: "Python", Tags: []string{"python", "py", "python3"}, layout: indentation, script: true,
			opaque:   re(`(#.*)` + tripled + `|'''(?s:.*?)(?:'''|\z)` + double + single),
			function: re(`^(?:@.*\s+)*def\s+(\w+)`), other: re(`^class\s+(\w+)|^(\w+)\s*=`), imports: re(`^(?:import|from)\s`),
		},
		"rb": {
			Name: "Ruby", Tags: []string{"ruby", "rb"}, layout: indentation, script: true, opaque: re(hashComments + double + single),
			function: re(`^def\s+(\w+)`), other: re(`^(\w+)\s*=`), imports: re(`^require\b`), endOfTests: re(`end\s+end\s*$`),
		},
		"rs": {
			Name: "Rust", Tags: []string{"rust", "rs"}, endOfTests: re(`\}\s*$`),
			opaque:   re(slashComments + `|\br#"(?s:.*?)(?:"#|\z)|\br"[^"]*"?|"(?:\\(?s:.)|[^"\\])*"?` + character),
			function: re(rustStart + `(?:(?:const\s+)?fn|mod)\s+(\w+)`), imports: re(`^(?:use|extern crate)\s`), noise: re(`(?m)^#!\[.*\]$|^//!.*`),
			other: re(rustStart + `(?:impl\b.*\bfor|impl(?:<.*?>)?|struct|enum|trait|type|const|static(?:\s+mut)?)\s+(\w+)`),
		},
		"sh": {
			Name: "Bash", Tags: []string{"bash", "sh", "shell"}, layout: indentation, script: true, opaque: re(hashComments + double + single),
			function: re(`^function\s+(\w+)|^(\w+)\s*\(\)`), other: re(`^(\w+)=`),
		},
		"ts": javaScript("TypeScript", "typescript", "ts"),
	}
})
