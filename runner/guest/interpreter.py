"""A warm interpreter: loads the program on standard input, then forks a confined process for each request.

It starts with the capability to join namespaces, and never reads what a request is about. A request
is three numbers and some descriptors: see fork in python.go. The answer is the fork's wait status.

It calls _signal and _socket directly: their wrappers in Python touch dozens of pages at each call,
and around a fork each page that is touched is copied.
"""

import _signal
import _socket
import ctypes
import gc
import os
import resource
import select
import sys
from typing import Any, Dict, List, Tuple

PR_SET_DUMPABLE = 4
CAPABILITY_VERSION = 0x20080522
MAX_HEAP = 1 << 24  # an address further below its end is another allocator's
STREAMS = 5  # standard input, output and error, the request's input, and the link to a peer

libc = ctypes.CDLL(None, use_errno=True)
setns, capset, c_exit = libc.setns, libc.capset, libc.exit
kept = int(sys.argv[1])
capability_header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0)
capability_sets = (ctypes.c_uint32 * 6)(kept, kept, 0, 0, 0, 0)


def check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def receive(requests: _socket.socket) -> Tuple[List[int], List[int]]:
    message, ancillary, _, _ = requests.recvmsg(64, 128)
    if not message:
        os._exit(0)
    return list(map(int, message.split())), memoryview(ancillary[0][2]).cast("i").tolist()


def enter(fds: List[int], namespaces: int, processes: int) -> None:
    """Moves a new fork into its sandbox, and takes its privileges away."""
    _signal.set_wakeup_fd(-1)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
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


def fill_heap() -> None:
    """Takes up the holes that loading left in glibc's heap, so that a fork allocates from a few adjacent pages."""
    if not hasattr(libc, "malloc_trim"):
        return
    libc.malloc_trim(0)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    top = libc.sbrk(0) - 8192
    for size in (1 << 16, 1 << 13, *range(1032, 8, -16)):
        while 0 < top - libc.malloc(size) < MAX_HEAP:
            pass


def serve() -> None:
    """Returns only in a fork."""
    requests = _socket.socket(fileno=3)
    wakeup, wake = os.pipe2(os.O_NONBLOCK)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    answers: Dict[int, int] = {}
    poller = select.poll()
    poller.register(3, select.POLLIN)
    poller.register(wakeup, select.POLLIN)
    gc.collect()
    gc.freeze()
    fill_heap()
    requests.send(b"{}")
    while True:
        for ready, _ in poller.poll():
            if ready == wakeup:
                os.read(wakeup, 4096)
                report(answers)
                continue
            (joins_pids, namespaces, processes), fds = receive(requests)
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


def leave() -> None:
    """Exits at once if Python has nothing to do at its end but free memory, which would copy all of it."""
    try:
        # The last of these spares a large heap the list of all its objects.
        if "threading" in sys.modules or "atexit" in sys.modules or sys.getallocatedblocks() > 1_000_000:
            return
        if any(hasattr(kind, "__del__") for kind in set(map(type, gc.get_objects()))):  # Open files have one.
            return
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream is not None:
                stream.flush()
    except Exception:
        return
    c_exit(0)


check(libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0))
program: Dict[str, Any] = {"__name__": "reprise"}
exec(compile(os.pread(0, os.fstat(0).st_size, 0), "<reprise>", "exec"), program)
del sys.argv[1:]
serve()
program["main"]()
leave()
