package scoring

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/reprise/reprise/datasets"
)

// Names as source.uses has them, by what they tell of the tests that use them.
var (
	// processState patches, seeds, captures or inspects the process in which the candidate runs.
	processState = strings.Fields(`mock. unittest.mock freezegun. pytest.MonkeyPatch __builtins__ __globals__ __closure__ globals(
		redirect_stdout redirect_stderr assertWarns assertWarnsRegex assertLogs assertNoLogs pytest.warns pytest.deprecated_call
		warnings. logging. doctest. getsource getsourcelines dis. traceback.extract_tb gc. weakref. tracemalloc. pickle. importlib.
		random.seed random.setstate random.getstate random.set_state manual_seed getcontext setcontext localcontext
		seterr errstate set_printoptions locale. signal. atexit. contextvars. time.tzset
		sys.modules sys.stdin sys.argv sys.settrace sys.setprofile sys.setrecursionlimit sys.getrefcount sys.set_int_max_str_digits
		threading. multiprocessing. concurrent. subprocess. socket. socketserver. http.server
		open( io.open codecs.open tempfile. shutil. glob. zipfile. tarfile. gzip.open shelve.`)
	// fileAccess does so in tests that use os or pathlib.
	fileAccess = strings.Fields(`exists isfile isdir is_file is_dir getsize read_text write_text read_bytes write_bytes mkdir touch iterdir`)
	// boundObjects are modules whose objects neither cross nor can be lent safely.
	boundObjects = strings.Fields(`sqlite3. xml. lxml. bs4. email. configparser. argparse.ArgumentParser ctypes. ast.parse
		pandas. polars. matplotlib. scipy.sparse sklearn. torch. tensorflow. jax. PIL. networkx. sympy. flask. django. pydantic.
		random.default_rng random.RandomState`)
	// harmless lists, for modules that are mostly about the process, the names that are not.
	harmless = map[string][]string{
		"os":      strings.Fields("path sep linesep name fspath PathLike urandom"),
		"asyncio": strings.Fields("run iscoroutine iscoroutinefunction get_event_loop new_event_loop set_event_loop TimeoutError"),
	}
	// patchable are the modules and built-ins that tests replace things in, or replace, without importing them.
	patchable = strings.Fields("sys os time random datetime builtins input print open")
	mutators  = strings.Fields("append extend insert add update clear pop remove discard setdefault sort seed cache_clear")

	// pureModules have no state that a function could set for its caller.
	pureModules = strings.Fields(`math cmath typing re itertools collections functools heapq bisect string operator copy hashlib
		fractions statistics dataclasses enum datetime json array`)

	// classInText finds the name in "class Stack", "a class named `Stack`" and the like.
	classInText = regexp.MustCompile("\\b[Cc]lass,?(?: named| called)? [`'\"*]*(\\w+)")
)

// functionTask is a function task with its prompt and tests read.
type functionTask struct {
	*datasets.Function
	prefix, tests *source
	// asked names the classes that the task has the candidate write, as far as its text tells.
	asked []string
	// reference is the task's own solution, and fraction says that all tests are run and counted.
	reference string
	fraction  bool
}

func readFunctionTask(task *datasets.Task) *functionTask {
	t := &functionTask{Function: task.Function, reference: task.Reference, prefix: readSource(task.Function.Prefix), tests: readSource(task.Function.Tests)}
	if text := task.Prompt + "\n" + t.Prefix + task.Reference; strings.Contains(text, "lass") {
		for _, match := range classInText.FindAllStringSubmatch(text, -1) {
			if name := match[1]; name == t.EntryPoint || isCapitalized(name) && t.tests.uses[name] && !t.prefix.defines(name) {
				t.asked = append(t.asked, name)
			}
		}
		if strings.Contains(strings.ReplaceAll(task.Prompt, "`", ""), t.EntryPoint+" class") {
			t.asked = append(t.asked, t.EntryPoint)
		}
	}
	return t
}

func isCapitalized(name string) bool { return unicode.IsUpper(rune(name[0])) }

// needsOneProcess reports whether the task's own text shows that its tests need the candidate's process.
func (t *functionTask) needsOneProcess() bool {
	return t.usesProcess() || t.patches() || t.sharesVariables() || t.extendsCandidate()
}

// isPure reports whether a solution, which may be a function's body, uses nothing through which it could reach the tests' process.
func isPure(code string) bool {
	pure := !readSource(code).usesAny([]string{"global", "globals(", "__builtins__", "__import__", "setattr("})
	eachStatement(code, func(line statement) {
		if tokens := line.tokens; len(tokens) > 1 && tokens[0] == "from" {
			pure = pure && slices.Contains(pureModules, tokens[1])
		} else if tokens[0] == "import" {
			pure = pure && !slices.ContainsFunc(namesAmong(tokens[1:]), func(name string) bool { return !slices.Contains(pureModules, name) })
		}
	})
	return pure
}

func (t *functionTask) usesProcess() bool {
	// A variable or a function of the task's may be named like a module.
	isStandard := func(use string) bool {
		name := strings.TrimRight(use, ".(")
		return name != t.EntryPoint && !t.tests.assigned[name] && !t.prefix.defines(name) && !t.tests.defines(name)
	}
	// The tests may use a module by a name that the prompt has imported from it.
	usesImport := func(use string) bool {
		return t.prefix.uses[use] && slices.ContainsFunc(t.prefix.imports, func(line statement) bool {
			return !strings.HasPrefix(line.text, "import ") && readSource(line.text).uses[use] && t.tests.usesAny(line.tokens)
		})
	}
	if slices.ContainsFunc(processState, func(use string) bool { return t.tests.uses[use] && isStandard(use) || usesImport(use) }) ||
		t.tests.usesAny(boundObjects) || t.prefix.usesAny(boundObjects) ||
		t.tests.usesAny(fileAccess) && t.tests.usesAny([]string{"os", "pathlib", "Path"}) {
		return true
	}
	for module, names := range harmless {
		if !t.tests.uses[module+"."] {
			continue
		}
		for use := range t.tests.uses {
			if name, ok := strings.CutPrefix(use, module+"."); ok && name != "" && !slices.Contains(names, name) {
				return true
			}
		}
	}
	return false
}

// patches reports whether the tests replace or change something that the candidate may use: a part of a
// module, a built-in, or a name of the prompt's.
func (t *functionTask) patches() bool {
	isShared := func(name string) bool {
		return name != t.EntryPoint && (t.prefix.defines(name) || slices.Contains(patchable, name) || slices.Contains(t.prefix.imported, name))
	}
	for target := range t.tests.assigned {
		if end := strings.IndexAny(target, ".["); end > 0 {
			if root := target[:end]; !t.tests.assigned[root] && (isShared(root) || slices.Contains(t.tests.imported, root)) {
				return true
			}
		}
	}
	for name := range t.tests.defined {
		if isShared(name) && t.tests.defined[name] != t.prefix.defined[name] {
			return true
		}
	}
	for name := range t.prefix.defined {
		if name != t.EntryPoint && !t.tests.assigned[name] && slices.ContainsFunc(mutators, func(method string) bool { return t.tests.uses[name+"."+method] }) {
			return true
		}
	}
	return slices.ContainsFunc(t.tests.global, isShared) || t.tests.uses["setattr("] && slices.ContainsFunc(slices.Concat(patchable, t.tests.imported), func(name string) bool {
		return strings.Contains(t.Tests, "setattr("+name+",")
	})
}

// sharesVariables reports whether the prompt relies on a class or constant that the tests define, or has code
// that keeps state in a global or a class, which the tests then look at.
func (t *functionTask) sharesVariables() bool {
	for _, name := range slices.AppendSeq(slices.Clone(t.tests.global), maps.Keys(t.tests.defined)) {
		if len(name) > 2 && isCapitalized(name) && !strings.HasPrefix(name, "Test") && !t.prefix.defines(name) && hasWord(t.Prefix, name) {
			return true
		}
	}
	for name := range t.prefix.defined {
		if name != t.EntryPoint && t.tests.uses[name] && (slices.Contains(t.prefix.global, name) || slices.Contains(t.prefix.stateful, name)) {
			return true
		}
	}
	for target := range t.prefix.assigned {
		root, attribute, _ := strings.Cut(target, ".")
		if root != t.EntryPoint && (root == "cls" || slices.Contains(t.prefix.classes, root)) && t.tests.uses[attribute] {
			return true
		}
	}
	return false
}

// extendsCandidate reports whether a class of the tests inherits from the candidate's, or is decorated by it.
func (t *functionTask) extendsCandidate() bool {
	return slices.ContainsFunc(t.tests.extended, func(name string) bool {
		return name == t.EntryPoint || !t.tests.defines(name) && slices.Contains(t.asked, name) ||
			name == "candidate" && t.tests.defines("check")
	})
}

func hasWord(text, word string) bool {
	return strings.Contains(text, word) && slices.Contains(strings.FieldsFunc(text, func(r rune) bool { return r < 0x80 && !isNameByte(byte(r)) }), word)
}
