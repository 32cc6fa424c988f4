"""Runs at the end of unittest/main.py or _pytest/main.py, and tells the tracer how the tests ended.

The tests' Python may be of any age, so types are in comments and strings are joined by hand.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict

RUNNERS = ("_pytest", "pytest", "pluggy", "unittest")
access, system_exit = os.access, sys.exit


def note(event):
    # type: (str) -> None
    """Reports an event, after the files whose code led to it."""
    frame = sys._getframe()  # type: Any
    while frame:
        if str(frame.f_globals.get("__name__")).split(".")[0] not in RUNNERS:
            access("/dev/null/reprise/from" + os.path.abspath(frame.f_code.co_filename), 0)
        frame = frame.f_back
    access("/dev/null/reprise/" + event, 0)


def exiting(status=None):
    # type: (Any) -> Any
    if status:
        note("exiting")
    system_exit(status)


def finishing(run):
    # type: (Callable[..., Any]) -> Callable[..., Any]
    def watched(*arguments):
        # type: (*Any) -> Any
        try:
            result = run(*arguments)
        except Exception as error:
            if type(error).__name__ == "Failed":  # So pytest stops at --maxfail.
                note("failed")
            raise
        failed = result if isinstance(result, int) else getattr(result, "testsRun", None) == 0
        note("failed" if failed else "finished")
        sys.exit = exiting
        return result

    return watched


def watch_skips(exception):
    # type: (Any) -> None
    initialize = exception.__init__

    def watched(*arguments, **keywords):
        # type: (*Any, **Any) -> None
        note("skipped")
        initialize(*arguments, **keywords)

    exception.__init__ = watched


def install(module):
    # type: (Dict[str, Any]) -> None
    if "TestProgram" in module:
        runner = module["runner"].TextTestRunner
        runner.run = finishing(runner.run)
        watch_skips(sys.modules["unittest.case"].SkipTest)
    elif "_main" in module:
        module["_main"] = finishing(module["_main"])
        for name in ("Skipped", "XFailed"):
            exception = getattr(sys.modules.get("_pytest.outcomes"), name, None)
            if exception:
                watch_skips(exception)
