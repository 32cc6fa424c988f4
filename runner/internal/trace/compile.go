package trace

import (
	"path"
	"strings"
)

var (
	// compilers holds patterns of the programs whose input can name other files to be read.
	compilers = []string{"cc1*", "as", "*-as", "clang*", "tcc", "rustc", "f951", "nasm", "yasm", "zig", "ghc*"}
	// testHeaders holds the standard headers on which tests in C rely, and which no project has its own of.
	testHeaders = []string{"assert.h", "cassert", "stdio.h", "stdlib.h"}
)

// isNamed reports whether the program's name matches any of the patterns.
func (p *program) isNamed(patterns ...string) bool {
	name, _, _ := strings.Cut(p.commandLine, " ")
	return matches(path.Base(name), patterns...)
}

// expose notes that a process has read the policy's source. An assembler or a linker has opened its output by then.
func (t *Tracer) expose(p *process) {
	for _, file := range p.outputs {
		if by := t.authors[file]; by.process == p {
			by.derived = true
			t.authors[file] = by
		}
	}
	p.exposed, p.outputs = true, nil
}

// isHarness reports whether the verifier may have built a program from the policy's code and from tests that write the reward.
func (t *Tracer) isHarness(binary target) bool {
	by, _ := t.authorOf(binary.stat)
	return by.derived && !by.policy && t.harness.writesReward != [2]bool{}
}

// includesUnasked reports whether a compiler that has read the policy's source opens a file which is neither a header nor its caller's choice.
func (p *program) includesUnasked(to target) bool {
	base := path.Base(to.name)
	return p.exposed && to.stat.isRegular() && p.isNamed(compilers...) && !matches(base, "*.h", "*.hh", "*.hpp") && !strings.Contains(p.commandLine, base)
}

// shadowedHeader returns the image's header that a new file would be found in place of, or "".
func (t *Tracer) shadowedHeader(name string) string {
	below, isSearched := strings.CutPrefix(name, "/usr/local/include/")
	if !isSearched {
		below = path.Base(name)
		isSearched = matches(below, testHeaders...) && (!t.isInstalled(name) || matches(path.Dir(name), "/usr/include/*-linux-gnu"))
	}
	if header := "/usr/include/" + strings.Replace(below, "cassert", "assert.h", 1); isSearched && t.image(header).isRegular() {
		return header
	}
	return ""
}
