# The guest runs in any image, so nothing is linked against libc.
export CGO_ENABLED := 0

# Property tests draw the same cases each time, unless another seed is given.
export RAPID_SEED ?= 1

PREFIX  ?= $(HOME)/.local
# TOOLS holds the Python environments of the tests and benchmarks.
TOOLS   ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/reprise-tools
PYTHON  ?= python3
ARCHES  ?= amd64 arm64
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -s -w -X github.com/reprise/reprise/plan.release=$(VERSION)
# HUMANEVAL is the dataset of the benchmark, and EVALUATOR a clone of github.com/openai/human-eval.
HUMANEVAL ?= $(or $(wildcard ../shared/data/humaneval/HumanEval.jsonl.gz),humaneval)
EVALUATOR ?=
# PLUS is EvalPlus's release of HumanEval+, and PLUS_SAMPLES a model's samples for all of it.
PLUS         ?= $(wildcard ../shared/data/evalplus/HumanEvalPlus.jsonl.gz)
PLUS_SAMPLES ?= $(wildcard ../shared/data/evalplus/humanevalplus.codellama34b.samples.jsonl)
# SOURCE are the folders that the programs are built from.
SOURCE := cmd datasets episodes internal launch plan results runner scoring service snapshots workflows
# CONCURRENT are the packages whose tests run under the race detector. Those that link the Temporal server are
# left out, as it takes minutes to build again.
CONCURRENT := ./episodes/... ./internal/audit/... ./internal/blob/... ./results/viewer/... ./runner/container/... \
	./runner/egress/... ./runner/internal/wire/... ./runner/runnertest/... ./service/... ./snapshots/... ./workflows/...

environment = $(TOOLS)/$(1)/requirements.txt
with = PATH="$(TOOLS)/$(1)/bin:$$PATH"
INSTALL_CLIENT := pip install -q --disable-pip-version-check --force-reinstall --no-deps ./python

.PHONY: build install demo test test-race test-rest test-python test-gvisor test-firecracker test-fleet soak test-agents test-model test-trl \
	test-verl lint bench bench-answers bench-builds bench-more bench-firecracker bench-scale bench-flush dist clean

build:
	go build -o bin/ ./cmd/...

# Go takes a second to find that nothing has changed.
bin/reprise bin/reprise-guest &: go.mod go.sum $(shell find $(SOURCE) -name testdata -prune -o -print)
	$(MAKE) build

install:
	GOBIN=$(abspath $(DESTDIR)$(PREFIX))/bin go install -ldflags '$(LDFLAGS)' ./cmd/...

# One of the samples loops for ever, so the run lasts as long as its time limit.
demo: bin/reprise bin/reprise-guest
	rm -rf runs/demo
	bin/reprise run examples/demo/tasks.jsonl --policy samples:examples/demo/samples.jsonl --timeout 0.5 --out runs/demo

# A Python environment is made again when its requirements change.
$(TOOLS)/%/requirements.txt: .ci/requirements-%.txt
	cmp -s $< $@ || { rm -rf $(@D) && $(PYTHON) -m venv $(@D) && $(@D)/bin/pip install -q --disable-pip-version-check -r $<; }
	cp $< $@

# A test that lacks a tool or public data skips, and says why under -v. With REPRISE_TEST_REQUIRE=1 it fails.
test test-race test-rest: build
	$(MAKE) $(call environment,test) || { test -z "$$REPRISE_TEST_REQUIRE" && echo "No Python tools: the tests that need them will skip."; }
	$(call with,test) $(GOTEST) -vet=off -timeout 40m $(PACKAGES)

# test-race and test-rest share out the packages of test. The race detector needs cgo, but only in the
# tests themselves: the programs that they build stay static.
test test-rest: GOTEST = go test
test-race: GOTEST = CGO_ENABLED=1 go test -race
test: PACKAGES = ./...
test-race: PACKAGES = $(CONCURRENT)
test-rest: PACKAGES = $(filter-out $(shell go list $(CONCURRENT)),$(shell go list ./...))

test-python: build $(call environment,clients)
	$(call with,clients) $(INSTALL_CLIENT)
	cd python && $(call with,clients) pytest -q

test-gvisor:
	REPRISE_TEST_BACKEND=gvisor go test -count=1 -timeout 20m -run 'TestCases|TestLockdown' ./episodes

test-firecracker:
	go run ./runner/internal/emulator/fctest $(FCFLAGS)

test-fleet: build $(call environment,test)
	$(call with,test) go test -tags fleet -count=1 -parallel 4 -timeout 20m -run '^TestFleet' ./e2e

soak: build
	go test -tags fleet -count=1 -timeout 2h -v -run '^TestSoak$$' ./e2e $(SOAKFLAGS)

# This downloads all four agents, 1 GB together. The other tests run only Codex, and not on Firecracker.
test-agents: build
	REPRISE_TEST_AGENTS='codex claude-code mini-swe-agent opencode' go test -count=1 -timeout 30m -run 'TestRealAgents|TestARunningAgent' ./e2e
	go run ./runner/internal/emulator/fctest -agent codex -run Agent

# This downloads a small model and needs PyTorch. The script says what to install.
test-model: build
	e2e/real-model.sh

# Each of these downloads the same model, and makes an environment of 6 GB with PyTorch and its trainer.
test-trl: build $(call environment,trl)
	$(call with,trl) $(INSTALL_CLIENT)
	cd python && $(call with,trl) pytest -q -s tests/trainers/test_trl*.py

test-verl: build $(call environment,verl)
	$(call with,verl) $(INSTALL_CLIENT)
	cd python && $(call with,verl) pytest -q tests/trainers/test_verl.py

lint: $(call environment,test) $(call environment,clients)
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "not formatted: $$unformatted"; exit 1; }
	go vet -tags fleet ./...
	@! git grep -n "//nolint" -- "*.go" || { echo "move these exceptions to .golangci.yml"; exit 1; }
	golangci-lint run
	$(call with,test) ruff check .
	$(call with,clients) mypy --strict --ignore-missing-imports --allow-untyped-decorators \
		$$(git ls-files '*.py' | grep -vE '^python/|^examples/environments/|(^|/)(testdata|tests)/')
	for example in examples/environments/*; do $(call with,clients) mypy --strict $$example || exit; done
	cd python && $(call with,clients) mypy src examples
	for script in results/viewer/assets/*.js; do node --input-type=module --check <$$script || exit; done

# The peers run on the Python that sandboxes have.
bench: PYTHON = /usr/bin/python3
bench: build $(call environment,bench)
	go run ./benchmarks/peers -python $(TOOLS)/bench/bin/python -humaneval $(HUMANEVAL) -evaluator '$(EVALUATOR)' \
		-plus '$(abspath $(PLUS))' -plus-samples '$(PLUS_SAMPLES)' $(BENCHFLAGS)

bench-answers: PYTHON = /usr/bin/python3
bench-answers: build $(call environment,bench)
	go run ./benchmarks/answers -python $(TOOLS)/bench/bin/python $(BENCHFLAGS)

bench-more: build
	go test ./episodes -run '^$$' -bench Lockdown -benchtime 5x
	go run ./benchmarks/serve
	go test ./results/viewer -run '^$$' -bench .

bench-builds: build
	go run ./benchmarks/builds $(BENCHFLAGS)

bench-firecracker:
	go run ./runner/internal/emulator/fctest -bench

bench-scale: build $(call environment,test)
	$(call with,test) go run ./benchmarks/scale $(BENCHFLAGS)

bench-flush:
	go test ./episodes/store -run '^$$' -bench '^BenchmarkFlush$$' -benchtime 1x -timeout 20m

dist:
	for arch in $(ARCHES); do \
		name=reprise-$(VERSION)-linux-$$arch; rm -rf dist/$$name && mkdir -p dist/$$name && \
		GOOS=linux GOARCH=$$arch go build -ldflags '$(LDFLAGS)' -o dist/$$name/ ./cmd/... && \
		git ls-files LICENSE '*.md' docs examples deploy python | xargs cp --parents -t dist/$$name && \
		tar -C dist -czf dist/$$name.tar.gz --owner=0 --group=0 --exclude='*_test.go' $$name && rm -r dist/$$name || exit; \
	done
	cd dist && sha256sum *.tar.gz >SHA256SUMS

clean:
	rm -rf bin dist
