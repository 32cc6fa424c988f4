package sandboxfusion

// python is the language that runs in a fork of the warm interpreter.
const python = "python"

// language says how to run one source file. The commands are for sh, in the workdir, and each starts
// with the tool that it needs.
type language struct {
	file, compile, run string
	// reserves marks a runtime that maps far more memory than it uses, and so cannot start under a
	// limit on its address space.
	reserves bool
}

// languages go by SandboxFusion's names.
var languages = map[string]language{
	python:          {file: "main.py"},
	"pytest":        {file: "test_main.py", run: "pytest test_main.py"},
	"bash":          {file: "main.sh", run: "bash main.sh"},
	"c":             {file: "main.c", compile: "gcc -O2 -o main main.c -lm -pthread", run: "./main"},
	"cpp":           {file: "main.cpp", compile: "g++ -std=c++17 -O2 -o main main.cpp -pthread", run: "./main"},
	"rust":          {file: "main.rs", compile: "rustc --edition 2021 -O -o main main.rs", run: "./main"},
	"swift":         {file: "main.swift", compile: "swiftc -O -o main main.swift", run: "./main"},
	"go":            {file: "main.go", compile: "go build -o main main.go", run: "./main", reserves: true},
	"go_test":       {file: "main_test.go", compile: "go test -c -o main main_test.go", run: "./main", reserves: true},
	"java":          {file: "Main.java", compile: "javac Main.java", run: "java -ea Main", reserves: true},
	"scala":         {file: "main.scala", run: "scala main.scala", reserves: true},
	"kotlin_script": {file: "main.kts", run: "kotlin main.kts", reserves: true},
	"csharp":        {file: "main.cs", compile: "mcs -out:main.exe main.cs", run: "mono main.exe", reserves: true},
	"nodejs":        {file: "main.js", run: "node main.js", reserves: true},
	"typescript":    {file: "main.ts", run: "tsx main.ts", reserves: true},
	"julia":         {file: "main.jl", run: "julia main.jl", reserves: true},
	"lean":          {file: "main.lean", run: "lean main.lean", reserves: true},
	"racket":        {file: "main.rkt", run: "racket main.rkt"},
	"php":           {file: "main.php", run: "php main.php"},
	"perl":          {file: "main.pl", run: "perl main.pl"},
	"ruby":          {file: "main.rb", run: "ruby main.rb"},
	"lua":           {file: "main.lua", run: "lua main.lua"},
	"R":             {file: "main.R", run: "Rscript main.R"},
}
