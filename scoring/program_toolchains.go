package scoring

import (
	"regexp"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/splice"
)

// toolchain is how one evaluator builds, runs and judges the programs of one language. Its commands are
// for sh, and start in programDir.
type toolchain struct {
	// tools names what must be installed, and sample is a program that shows that it works.
	tools, sample string
	// libraries are those that only some programs use.
	libraries []library
	// files are copied from libraries/, and setup then runs, once for the snapshot.
	files []string
	setup string

	// file is the program's name. compile may be empty.
	file, compile, run string
	// proof is the statement that prints MARK. It goes at the end of the tests.
	proof string
	// finish, if set, makes a file of the code and the tests.
	finish func(code, tests string, isWhole bool) string
	// failure matches the output of a program that has failed, whatever its exit code.
	failure *regexp.Regexp
}

// library is a Requirement of the programs that match uses.
type library struct {
	Requirement
	uses *regexp.Regexp
}

var (
	// cppHelpers and goHelpers are what HumanEvalPack's evaluator imports for every program.
	cppHelpers = strings.Fields(`stdlib.h algorithm cmath math.h numeric stdio.h vector set map queue stack list deque boost/any.hpp
		string climits cstring iostream sstream fstream`)
	goHelpers = strings.Fields("math strings fmt strconv time bytes regexp sort math/rand crypto/md5")
)

const (
	// The JVM would size its heap and its threads by the host, and not by the sandbox.
	javac = "javac -J-XX:+UseSerialGC -J-Xms64m -J-XX:TieredStopAtLevel=1 -encoding UTF8 -d classes "
	java  = "java -XX:+UseSerialGC -Xms64m "
	// javaTuples prefers the jar of MultiPL-E's own image.
	javaTuples = "-cp /usr/multiple/javatuples-1.2.jar:classes "
	// goEnv keeps go from the network, and from trimming the cache that setup has filled.
	goEnv = `export PATH="$PATH:/usr/local/go/bin" GOCACHE="$PWD/cache" GOPATH="$PWD/path" GOFLAGS= GOPROXY=off GOTOOLCHAIN=local ` +
		"GOMAXPROCS=2 CGO_ENABLED=0; mkdir -p cache; date +%s >cache/trim.txt; "
)

// toolchains has a toolchain for each evaluator and language that datasets reads.
var toolchains = map[datasets.Evaluator]map[string]*toolchain{
	datasets.MultiPLE: {
		"cpp": cpp("#include <bits/stdc++.h>", ""),
		"cs": {
			tools: "mono, and csc or mcs (Debian: mono-mcs)", file: "problem.cs",
			sample: `class Problem { static void Main() { System.Diagnostics.Debug.WriteLine(""); } }`,
			files:  []string{"mono.sh"}, setup: ". ./mono.sh",
			compile: "$(command -v csc || echo mcs) -d:DEBUG -r:System.Numerics.dll -out:problem.exe problem.cs",
			run:     "MONO_TRACE_LISTENER=Console.Error mono problem.exe", proof: `System.Console.WriteLine("MARK");`,
			failure: regexp.MustCompile(`TraceListener\.Fail|(?m)^Fail:|Unhandled Exception`),
		},
		"go": golang(nil),
		"java": {
			tools: "javac and java (Debian: default-jdk-headless)", file: "Problem.java",
			sample: "import org.javatuples.*; class Problem { public static void main(String[] args) {} }",
			files:  []string{"Tuple.java", "Pair.java", "Triplet.java"}, setup: "mkdir classes; " + javac + "*.java",
			compile: javac + javaTuples + "Problem.java", run: java + "-ea " + javaTuples + "Problem",
			proof: `java.lang.System.out.println("MARK");`,
		},
		"js": {tools: "node 16 or later (Debian: nodejs)", file: "problem.js", sample: "require('node:assert')", run: "node problem.js", proof: `;console.log("MARK")`},
		"lua": {
			tools: "lua and luaunit (Debian: lua5.3 lua-unit)", file: "problem.lua", sample: "require('luaunit')", run: "lua problem.lua",
			proof: `print("MARK") `,
		},
		"php": {
			tools: "php (Debian: php-cli)", file: "problem.php", sample: "<?php ctype_digit('1');", proof: `echo "MARK\n";`,
			// The image "host" lacks the settings that load a distribution's usual extensions.
			setup: `for name in calendar ctype iconv; do php -m | grep -qx $name || echo extension=$name; done >extensions.ini`,
			run:   `PHP_INI_SCAN_DIR=":$PWD" php problem.php`,
		},
		"pl": {
			tools: "perl and Test::Deep (Debian: libtest-deep-perl)", file: "problem.pl", sample: "use Test::Deep;", run: "perl problem.pl",
			proof: `;print "MARK\n";`, failure: regexp.MustCompile(`ERROR`),
		},
		"py": {tools: "python3", file: "problem.py", run: "python3 problem.py", proof: `print("MARK")`},
		"rb": {
			tools: "ruby and test-unit (Debian: ruby)", file: "problem.rb", sample: "require 'test/unit'", run: "ruby problem.rb",
			proof: "puts 'MARK'\n",
		},
		"rs": {
			tools: "rustc", file: "problem.rs", sample: "fn main() {}", compile: "rustc -A warnings problem.rs -o problem", run: "./problem",
			proof: `;::std::println!("MARK");`,
		},
		"sh": {tools: "bash", file: "problem.sh", run: "bash problem.sh", proof: `[ $? = 0 ] && builtin echo MARK`},
		"ts": {
			tools: "tsc, and node 16 or later (Debian: node-typescript)", file: "problem.ts", sample: "declare var require: any; require('node:assert')",
			compile: "tsc --target esnext --skipLibCheck problem.ts", run: "node problem.js", proof: `;console.log("MARK")`,
		},
	},
	datasets.HumanEvalPack: {
		"cpp": cpp("using namespace std;\n#include <"+strings.Join(cppHelpers, ">\n#include <")+">", " $(grep -q openssl/ problem.cpp && echo -lcrypto -lssl)",
			library{
				Requirement{"OpenSSL's headers and libraries (Debian: libssl-dev)", `printf '#include <openssl/md5.h>\nint main() {}' | g++ -xc++ - -o /dev/null -lcrypto -lssl`},
				regexp.MustCompile(`<openssl/`),
			}),
		"go": golang(goHelpers),
		"java": {
			tools: "javac and java (Debian: default-jdk-headless)", file: "Main.java", sample: "public class Main { public static void main(String[] args) {} }",
			setup: "mkdir classes", compile: javac + "Main.java", run: java + "-cp classes Main",
			proof: `java.lang.System.out.println("MARK");`,
		},
		"js": {
			tools: "node (Debian: nodejs)", file: "problem.js", files: []string{"js-md5.js"}, run: `NODE_PATH="$NODE_PATH:$PWD" node problem.js`,
			proof: `;process.stdout.write("MARK\n")`, failure: regexp.MustCompile(`(?s).`), // console.assert only prints.
		},
		"rs": {
			tools: "rustc", file: "problem.rs", sample: "use {md5, rand::Rng, regex::Regex};", files: []string{"rand.rs", "md5.rs", "crates.sh"}, setup: ". ./crates.sh",
			libraries: []library{{
				Requirement{"the Rust crate regex (Debian: cargo librust-regex+default-dev)", "test -e " + programDir + "/has-regex"},
				regexp.MustCompile(`\bRegex::|\bregex::(?:[^R]|Regex[^;])`),
			}},
			compile: "rustc -A warnings --edition 2021 --test -L lib --extern rand --extern md5 --extern regex=lib/libregex.rlib problem.rs -o problem",
			// The tests run one at a time, in the order of their names. What they print with println is held back.
			run:   "./problem --test-threads 1",
			proof: `#[test] fn zzzz_end() { ::std::io::Write::write_all(&mut ::std::io::stdout(), b"MARK\n").unwrap() }`,
		},
	},
}

// cpp compiles the headers that every program starts with ahead of time.
func cpp(headers, link string, libraries ...library) *toolchain {
	const compiler = "g++ -std=c++17 -idirafter . "
	return &toolchain{
		tools: "g++", file: "problem.cpp", sample: "int main() {}", libraries: libraries, files: []string{"any.hpp"},
		setup:   "mkdir boost; mv any.hpp boost; " + writeFile("start.h", headers) + compiler + "-x c++-header start.h",
		compile: compiler + "-include start.h problem.cpp -o problem" + link, run: "./problem",
		proof: `::puts("MARK");`,
		// The header defines assert anew, whatever the code has made of it.
		finish: func(code, tests string, _ bool) string {
			return code + "\n#undef NDEBUG\n#include <assert.h>\n" + tests
		},
	}
}

// golang fills the build cache ahead of time. The folder is the module that has the stand-in for testify.
// An evaluator with helpers chooses the imports by what the code uses.
func golang(helpers []string) *toolchain {
	const sample = "package main\nimport (\n_ \"testing\"\n_ \"github.com/stretchr/testify/assert\"\n)"
	usual := strings.Join(goHelpers, " ") + " math/big math/bits container/heap container/list encoding/hex"
	return &toolchain{
		tools: "go", file: "problem_test.go", sample: sample, files: []string{"assert/assert.go"},
		setup: goEnv + "go mod init github.com/stretchr/testify; " + writeFile("problem_test.go", sample) +
			`for name in ` + usual + `; do echo "import _ \"$name\""; done >>problem_test.go; go test problem_test.go; rm problem_test.go`,
		compile: goEnv + "go test -c -ldflags=-w -o problem problem_test.go", run: "./problem",
		proof: `func TestZzzzEnd(*testing.T) { println("MARK") }`,
		finish: func(code, tests string, isWhole bool) string {
			return splice.GoFile(code+"\n"+tests, helpers, isWhole || helpers != nil)
		},
	}
}
