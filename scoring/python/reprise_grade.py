"""What a fork of the warm interpreter does. Descriptor 3 holds a JSON object that names its role.

A fork copies each page of memory that it touches, and one call of a library's Python code touches
dozens. So all that can be is made before the fork, and the usual path calls only functions in C.
"""

import contextlib
import json
import os
import random
import sys

from reprise_apart import candidate, judge, rehearse
from reprise_contest import function, program
from reprise_inputs import called, comparing, reference
from reprise_link import scan_json
from reprise_run import BROKEN, PASSED, Request, as_data, finish, keep_stdout
from reprise_together import official, one_process, suite
from reprise_user_load import call_grader, function_of, load, own_traceback


def grader(request: Request) -> None:
    """Calls the user's grade(task, completion), and prints its result as JSON. Without a task it only loads it."""
    result = keep_stdout()
    try:
        grade = function_of(load("grader.py", request["tests"]), "grade", "task, completion")
        if "task" in request:
            reward = call_grader(grade, request["task"], request.get("code", ""), request.get("messages"))
            print(json.dumps(reward, default=as_data), file=result, flush=True)
    except Exception as error:
        sys.stdout.flush()
        finish(BROKEN, own_traceback(error))
    sys.stdout.flush()
    finish(PASSED)


# The roles that have a link, those of them that see only the pristine image, and all.
LINKED, JUDGES = (candidate, called, judge, comparing), (judge, comparing)
ROLES = {role.__name__: role for role in (*LINKED, official, one_process, suite, reference, program, function, grader)}
# What random.seed comes down to.
seed_random = getattr(super(random.Random, vars(random)["_inst"]), "seed")  # noqa: B009


def main() -> None:
    request = scan_json(os.pread(3, os.lseek(3, 0, os.SEEK_END), 0).decode(), 0)[0]
    os.close(3)
    seed_random(request["seed"])
    os.register_at_fork(after_in_child=random.seed)
    role = ROLES[request["role"]]
    if role not in JUDGES:
        if not os.access(request["workdir"], os.F_OK):
            os.mkdir(request["workdir"])
        os.chdir(request["workdir"])
    if role not in LINKED:
        os.close(4)
    role(request)


def rehearse_main() -> None:
    """Makes main's calls to no effect. The first call of each sets things up, which every fork would do again."""
    scan_json('{"role": "\\n", "seed": 1, "plain": true}', 0)
    seed_random(1)
    os.access("/", os.F_OK)
    os.chdir(".")
    with contextlib.suppress(OSError):
        os.lseek(-1, 0, os.SEEK_END)
    with contextlib.suppress(TypeError):
        os.register_at_fork(after_in_child=None)


rehearse()
rehearse_main()
