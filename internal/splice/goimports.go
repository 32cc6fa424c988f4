package splice

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
)

var (
	goImport    = re(`(?:([\w.]+)[ \t]+)?"([^"\n]+)"`)
	goQualifier = re(`(?:^|[^\w.])(\w+)\.`)
	goVersion   = re(`/v\d+$`)
)

// GoFile returns Go code with its first package clause and all of its imports at the top, each once. It
// adds those of the helpers that the code uses, and with tidy it drops the imports that it does not use.
func GoFile(code string, helpers []string, tidy bool) string {
	var clause string
	var body strings.Builder
	imports, used := map[string]string{}, names{} // The first has each import's line, and the name that it brings.
	for _, it := range Syntaxes()["go"].split(code) {
		switch {
		case strings.HasPrefix(it.code, "package"):
			clause = cmp.Or(clause, it.code)
		case it.isImport:
			text := it.text[strings.Index(Syntaxes()["go"].mask(it.text), "import")+len("import"):]
			for _, match := range goImport.FindAllStringSubmatch(text, -1) {
				imports[match[0]] = cmp.Or(match[1], path.Base(goVersion.ReplaceAllString(match[2], "")))
			}
		default:
			body.WriteString(it.text + "\n")
			for _, match := range goQualifier.FindAllStringSubmatch(strings.ReplaceAll(it.code, "...", " "), -1) {
				used[match[1]] = true
			}
		}
	}
	imported := slices.Collect(maps.Values(imports))
	for _, helper := range helpers {
		if name := path.Base(helper); used[name] && !slices.Contains(imported, name) {
			imports[`"`+helper+`"`] = name
		}
	}
	maps.DeleteFunc(imports, func(_, name string) bool { return tidy && !used[name] && name != "." })
	return clause + "\nimport (\n" + strings.Join(slices.Sorted(maps.Keys(imports)), "\n") + "\n)\n" + body.String()
}
