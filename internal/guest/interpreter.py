"""A warm interpreter: loads a program once, then forks a confined process for each request.

It starts with the capability to join namespaces, and never reads what a request is about. A request
is four numbers and some descriptors: see fork in python.go. The answer is the fork's wait status.
"""

import array
import ctypes
import gc
import os
import resource
import select
import signal
import socket
import sys
from typing import Any, Dict, List, Tuple

PR_SET_DUMPABLE = 4
CAPABILITY_VERSION = 0x20080522
STREAMS = 5  # standard input, output and error, the request's input, and the link to a peer

libc = ctypes.CDLL(None, use_errno=True)
setns, capset = libc.setns, libc.capset
kept = int(sys.argv[1])
capability_header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0)
capability_sets = (ctypes.c_uint32 * 6)(kept, kept, 0, 0, 0, 0)


def check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def receive(requests: socket.socket) -> Tuple[List[int], List[int]]:
    message, ancillary, _, _ = requests.recvmsg(64, 128)
    if not message:
        os._exit(0)
    return [int(n) for n in message.split()], array.array("i", ancillary[0][2]).tolist()


def enter(fds: List[int], namespaces: int, processes: int) -> None:
    """Moves a new fork into its sandbox, and takes its privileges away."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for fd in fds[STREAMS + namespaces :]:
        os.write(fd, b"0")
    for fd in fds[STREAMS : STREAMS + namespaces]:
        check(setns(fd, 0))
    if processes:
        resource.setrlimit(resource.RLIMIT_NPROC, (processes, processes))
    check(capset(capability_header, capability_sets))
    os.setsid()
    for target in range(STREAMS):
        os.dup2(fds[target], target)


def report(answers: Dict[int, int]) -> None:
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if pid == 0:
            return
        if pid not in answers:
            continue  # An orphan.
        answer = answers.pop(pid)
        try:
            os.write(answer, b"%d" % status)
        except OSError:
            pass  # The sandbox has ended.
        os.close(answer)


def serve() -> None:
    """Returns only in a fork."""
    requests = socket.socket(fileno=3)
    wakeup, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    answers: Dict[int, int] = {}
    poller = select.poll()
    poller.register(3, select.POLLIN)
    poller.register(wakeup, select.POLLIN)
    gc.collect()
    gc.freeze()
    requests.send(b"{}")
    while True:
        for ready, _ in poller.poll():
            if ready == wakeup:
                os.read(wakeup, 4096)
                report(answers)
                continue
            (joins_pids, namespaces, _, processes), fds = receive(requests)
            answer, pid = fds[0], -1
            try:
                if joins_pids:
                    check(setns(fds[1], 0))
                pid = os.fork()
                if pid == 0:
                    requests.detach()
                    enter(fds[1 + joins_pids :], namespaces, processes)
                    for fd in (wake, *fds, *answers.values()):
                        os.close(fd)
                    return
            except OSError as error:
                try:
                    os.write(answer, str(error).encode())
                except OSError:
                    pass
                if pid == 0:
                    os._exit(1)
                os.close(answer)
            else:
                answers[pid] = answer
            for fd in fds[1:]:
                os.close(fd)


check(libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0))
program: Dict[str, Any] = {"__name__": "reprise"}
exec(compile(sys.argv[2], "<reprise>", "exec"), program)
del sys.argv[1:]
serve()
program["main"]()
