"""The loop of a resident process: a line comes in on descriptor 3, and a line of JSON goes back."""

import contextlib
import json
import os
import signal
import sys
from typing import Any, Callable, Dict


def serve(answer: Callable[[bytes], Dict[str, Any]]) -> None:
    """SIGINT says that a call's time is up. It raises KeyboardInterrupt there, and is ignored between calls."""
    os.set_inheritable(3, False)
    requests, answers = open(3, "rb"), open(3, "wb", closefd=False)  # noqa: SIM115
    pid, dumps, busy = os.getpid(), json.dumps, False

    def interrupt(*_: Any) -> None:
        nonlocal busy
        if busy:
            busy = False
            raise KeyboardInterrupt

    for line in requests:
        signal.signal(signal.SIGINT, interrupt)
        try:
            busy = True
            result = answer(line)
            busy = False
        except KeyboardInterrupt:
            busy, result = False, {"interrupted": True}
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != pid:  # The code has forked, and its child has come back here.
            os._exit(0)
        answers.write(dumps(result).encode() + b"\n")
        answers.flush()
