"""The roles that grade a function by its reference solution's results on the same inputs.

Some results take a gigabyte, so the candidate sends digests, which it cannot know without the results.
Only where one is not the reference's does the judge ask for the result, and work out the expected one.
"""

import _signal
import importlib
import json
import os
import time
import types
from typing import Any, Callable, Dict, List, NoReturn

from reprise_apart import candidate, candidate_names, judge_names, to_candidate, to_judge
from reprise_evalplus import MATCHING, is_right, restorer
from reprise_run import BROKEN, PASSED, Request, explain, finish, keep_stdout, load
from reprise_shares import PARTLY, share_line

# A call may take this many times as long as the reference's.
TIME_FACTOR = 4
# A batch of results ends after this many seconds, so that a wrong one is soon seen.
BATCH_TIME = 0.02
# When every test is to be run, the rest fail once this many calls have run out of time.
MAX_TIMEOUTS = 30
# Starts the judge's output once the original benchmark's inputs have passed.
BASE_PASSED = b"\x1ebase\n"
# Starts what the candidate sends in place of a digest.
ERROR = "!"
# Stands for the digest of an input that the reference has not reached.
UNKNOWN = "?"


class TimedOut(Exception):
    pass


def time_out(*_: Any) -> NoReturn:
    raise TimedOut("the call ran out of time")


class Calls:
    """The task's inputs, and the function in names. Each input is used once, as a call may change it."""

    def __init__(self, request: Request, names: Dict[str, Any]) -> None:
        self.request, self.names, self.name = request, names, request["entry_point"]
        self.inputs: List[Any] = json.loads(request["calls"])
        self.restore = restorer(request.get("mbpp", 0))
        self.matching = "mbpp" in request and self.name in MATCHING
        self.pickler, self.hasher = importlib.import_module("_pickle").Pickler, importlib.import_module("_blake2").blake2b
        self.results: Dict[int, Any] = {}

    def call(self, index: int) -> Any:
        result = self.names[self.name](*self.restore(self.inputs[index]))
        return result is not None if self.matching and not isinstance(result, bool) else result

    def digest(self, result: Any) -> str:
        """Equal digests mean equal values of equal types. It is empty for what is no plain data."""
        digest = self.hasher(digest_size=8)
        pickler = self.pickler(types.SimpleNamespace(write=digest.update), 4)
        pickler.fast = True  # It then ignores which parts are one object.
        try:
            pickler.dump(result)
        except Exception:
            return ""
        return str(digest.hexdigest())

    def batch(self, first: int) -> str:
        """Returns a line for each of some calls from the first on. It never goes past an error, or the last base input."""
        self.results.clear()
        lines: List[str] = []
        request, until = self.request, time.monotonic() + BATCH_TIME
        for index in range(first, request["base"] if first < request.get("base", 0) else len(self.inputs)):
            try:
                _signal.setitimer(_signal.ITIMER_PROF, max(request["limit"], TIME_FACTOR * request["slow"].get(str(index), 0)))
                try:
                    self.results[index] = self.call(index)
                finally:
                    _signal.setitimer(_signal.ITIMER_PROF, 0)
            except BaseException as error:
                return "\n".join([*lines, ERROR + explain(error, "").replace("\n", " ")])
            lines.append(self.digest(self.results[index]))
            if time.monotonic() > until:
                break
        return "\n".join(lines)


def reference(request: Request) -> None:
    """Prints the digests of the reference's results, and the seconds of CPU that its slow calls took."""
    output, digests, slow = keep_stdout(), [], {}
    try:
        calls = Calls(request, {})
        load(request, calls.names)
        until = time.process_time() + request["limit"]
        for index in range(len(calls.inputs)):
            began = time.process_time()
            if began > until and index >= request.get("base", 1):
                digests += [UNKNOWN] * (len(calls.inputs) - index)
                break
            result = calls.call(index)
            if (took := time.process_time() - began) > 0.001:
                slow[index] = round(took, 4)
            digests.append(calls.digest(result))
            del result
    except Exception as error:
        finish(BROKEN, f"at input {len(digests) + 1}: {explain(error, '')}")
    print(json.dumps({"digests": " ".join(digests), "slow": slow}), file=output, flush=True)
    finish(PASSED)


def called(request: Request) -> None:
    """The candidate's side."""
    calls = Calls(request, candidate_names)
    _signal.signal(_signal.SIGPROF, time_out)
    to_judge.operations.update(batch=calls.batch, result=calls.results.pop)
    candidate(request)


class Comparison:
    """The judge's side. It loads the inputs and the reference only if a digest differs."""

    def __init__(self, request: Request) -> None:
        self.request, self.digests = request, request["digests"].split(" ")
        self.known = len(self.digests) - self.digests.count(UNKNOWN)
        self.passed = self.timeouts = 0
        self.complaint = ""
        self.calls: Any = None

    def fault(self, index: int, line: str) -> str:
        """Says what is wrong with a call whose line is not the reference's digest, if anything is."""
        request = self.request
        if not self.calls:
            self.calls = Calls(request, judge_names)
            load(request, judge_names)
        call = self.calls.restore(importlib.import_module("copy").deepcopy(self.calls.inputs[index]))
        if line.startswith(ERROR):
            self.timeouts += line.startswith(ERROR + TimedOut.__name__)
            return f"{line[1:2000]}, on {brief(call)}"
        expected = self.calls.call(index)
        try:
            result = to_candidate.ask("result", index)
            if is_right(self.calls.name, "mbpp" in request, request.get("tolerance", 0), call, result, expected):
                return ""
            return f"expected {brief(expected)}, got {brief(result)}, on {brief(call)}"
        except BaseException as error:
            return f"{explain(error, '')}, in comparing the result on {brief(call)}"

    def run(self) -> NoReturn:
        index, total = 0, len(self.digests)
        while index < self.known and self.timeouts < MAX_TIMEOUTS:
            for line in self.ask(lambda: to_candidate.ask("batch", index).split("\n")[: self.known - index]):  # noqa: B023
                fault = "" if line and line == self.digests[index] else self.fault(index, line)
                index, self.passed = index + 1, self.passed + (not fault)
                if self.passed == index == self.request.get("base"):
                    os.write(2, BASE_PASSED)
                if fault:
                    self.complaint = self.complaint or f"test {index} of {total}: {fault}"
                    if "fraction" not in self.request:
                        self.end()
        self.end()

    def ask(self, question: Callable[[], Any]) -> Any:
        try:
            return question()
        except BaseException as error:
            self.end(explain(error, ""))

    def end(self, why: str = "") -> NoReturn:
        if self.passed == self.known:
            finish(PASSED)
        finish(PARTLY, (self.complaint or why).replace("\x1e", "") + share_line(self.passed, len(self.digests)))


def brief(value: Any) -> str:
    try:
        return str(importlib.import_module("reprlib").repr(value))[:300]
    except ValueError:
        return "a very long number"


def comparing(request: Request) -> None:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    comparison = Comparison(request)
    to_candidate.lost, to_candidate.apart = comparison.end, " "  # The second keeps the link from writing notes.
    comparison.ask(to_candidate.wait)
    try:
        comparison.run()
    except Exception as error:
        finish(BROKEN, f"the reference solution failed: {explain(error, '')}")
