"""A warm interpreter: loads the program on standard input, then forks confined processes on request.

It starts with the capability to join namespaces, and never reads what a request is about. A request
is four numbers and some descriptors for each fork: see order in python.go. The answer is the fork's wait status.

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
CHILD_SIGNALS = (_signal.SIGCHLD,)
HUGE_PAGE = 1 << 21
PROT_READ, PROT_WRITE, PROT_EXEC, MAP_PRIVATE_ANONYMOUS, MADV_HUGEPAGE, MREMAP_TO_FIXED = 1, 2, 4, 0x22, 14, 3
PT_LOAD, PF_WRITE, PF_READ = 1, 2, 4

# The descriptor for the answer, all its others, the process namespace if there is one, and the arguments of enter.
Fork = Tuple[int, List[int], List[int], Tuple[List[int], List[int], List[int], int]]

libc = ctypes.CDLL(None, use_errno=True)
setns, capset, c_exit = libc.setns, libc.capset, libc.exit
kept = int(sys.argv[1])
capability_header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0)
capability_sets = (ctypes.c_uint32 * 6)(kept, kept, 0, 0, 0, 0)


def check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def receive(requests: _socket.socket) -> List[Fork]:
    """Returns what a request asks for, once this process starts its children in the right process namespace."""
    message, ancillary, _, _ = requests.recvmsg(64, 256)
    if not message:
        os._exit(0)
    numbers, fds = memoryview(message).cast("i").tolist(), memoryview(ancillary[0][2]).cast("i").tolist()
    forks = []
    while numbers:
        joins_pids, namespaces, cgroups, processes = numbers[:4]
        streams = 1 + joins_pids
        middle = streams + STREAMS
        end = middle + namespaces + cgroups
        joined = fds[middle : middle + namespaces], fds[middle + namespaces : end]
        forks.append((fds[0], fds[1:end], fds[1:streams], (fds[streams:middle], *joined, processes)))
        del numbers[:4], fds[:end]
    return forks


def enter(streams: List[int], namespaces: List[int], cgroups: List[int], processes: int) -> None:
    """Moves a new fork into its sandbox, and takes its privileges away."""
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, CHILD_SIGNALS)
    for fd in cgroups:
        os.write(fd, b"0")
    for fd in namespaces:
        check(setns(fd, 0))
    if processes:
        resource.setrlimit(resource.RLIMIT_NPROC, (processes, processes))
    check(capset(capability_header, capability_sets))
    os.setsid()
    for target, fd in enumerate(streams):
        os.dup2(fd, target)


def answer_with(answer: int, text: bytes) -> None:
    try:
        os.write(answer, text)
    except OSError:
        pass  # The sandbox has ended.
    os.close(answer)


def report(answers: Dict[int, int]) -> None:
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if pid == 0:
            return
        if pid in answers:  # Any other is an orphan.
            answer_with(answers.pop(pid), b"%d" % status)


def fill_pools() -> None:
    """Takes up the holes that loading left among Python's small objects, so that a fork's new ones are adjacent."""
    if not hasattr(ctypes.pythonapi, "PyObject_Malloc"):
        return
    (statistics, sink), stderr = os.pipe2(os.O_NONBLOCK), os.dup(2)
    os.dup2(sink, 2)
    sys._debugmallocstats()
    os.dup2(stderr, 2)
    os.close(sink)
    rows = [line.split() for line in os.read(statistics, 1 << 16).splitlines()]
    # The columns are a class of blocks, their size, and the numbers of pools, of blocks in use and of free ones.
    holes = [(int(row[1]), int(row[4])) for row in rows if len(row) == 5 and all(map(bytes.isdigit, row))]
    del rows
    os.close(statistics)
    os.close(stderr)
    for size, count in holes:
        for _ in range(count):
            ctypes.pythonapi.PyObject_Malloc(ctypes.c_size_t(size))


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


def move_code_to_huge_pages() -> None:
    """Replaces what it can of Python's own code and constants with a copy in huge pages.

    A fork inherits such a page whole. It would have to fault in a file's pages again, a few at a time.
    """
    size_t, found = ctypes.c_size_t, (ctypes.c_size_t * 4)()
    function = getattr(ctypes.pythonapi, "Py_Initialize", None)
    if ctypes.sizeof(size_t) != 8 or not hasattr(libc, "dladdr") or not libc.dladdr(function, found):
        return
    libc.mmap.restype = size_t
    first, end = read_only_span(found[1])
    for target in range(first + -first % HUGE_PAGE, end - HUGE_PAGE + 1, HUGE_PAGE):
        room = libc.mmap(None, size_t(2 * HUGE_PAGE), PROT_READ | PROT_WRITE, MAP_PRIVATE_ANONYMOUS, -1, size_t(0))
        copy, size = size_t(room + -room % HUGE_PAGE), size_t(HUGE_PAGE)
        if libc.madvise(copy, size, MADV_HUGEPAGE) == 0:
            ctypes.memmove(copy.value, target, 1)
            resident = ctypes.create_string_buffer(HUGE_PAGE // resource.getpagesize())
            if libc.mincore(copy, size, resident) == 0 and all(resident.raw):  # One write has brought in all of it.
                ctypes.memmove(copy.value, target, HUGE_PAGE)
                if libc.mprotect(copy, size, PROT_READ | PROT_EXEC) == 0:
                    libc.mremap(copy, size, size, MREMAP_TO_FIXED, size_t(target))
        libc.munmap(size_t(room), size_t(2 * HUGE_PAGE))


def read_only_span(header: int) -> Tuple[int, int]:
    """Returns where the adjacent read-only segments begin and end that follow the header of a loaded ELF file."""
    table, count = ctypes.c_uint64.from_address(header + 32).value, ctypes.c_uint16.from_address(header + 56).value
    page, end, shift = resource.getpagesize(), header, None
    for entry in range(header + table, header + table + 56 * count, 56):
        kind, flags = (ctypes.c_uint32 * 2).from_address(entry)
        _, _, address, _, _, size = (ctypes.c_uint64 * 6).from_address(entry)
        if kind != PT_LOAD:
            continue
        shift = header - address if shift is None else shift
        if flags & (PF_READ | PF_WRITE) != PF_READ or (address + shift) // page * page > end:
            break
        end = -(-(address + shift + size) // page) * page
    return header, end


def start(forks: List[Fork], answers: Dict[int, int]) -> bool:
    """Makes the forks, and returns True in each of them. It does all that it can before the first and after the last."""
    last = max(*answers.values(), *[max(answer, *fds) for answer, fds, _, _ in forks], STREAMS)
    failure = b""  # It holds for the later forks too, which would else start in another sandbox's namespace.
    for answer, _, pids, place in forks:
        pid = -1
        try:
            for fd in pids:
                check(setns(fd, 0))
            if not failure:
                pid = os.fork()
            if pid == 0:
                enter(*place)
                os.closerange(STREAMS, last + 1)
                return True
        except OSError as error:
            failure = str(error).encode()
        if failure:
            answer_with(answer, failure)
            if pid == 0:
                os._exit(1)
        else:
            answers[pid] = answer
    for _, fds, _, _ in forks:
        for fd in fds:
            os.close(fd)
    return False


def rehearse() -> None:
    """Calls what only forks would, so that the dynamic linker need not look it up in each of them."""
    os.dup2(0, 0)
    os.closerange(1 << 30, (1 << 30) + 1)
    if os.getpgrp() != os.getpid():
        os.setsid()
    if hasattr(ctypes.pythonapi, "PyThread_tss_alloc"):  # Python renews such a key after a fork.
        ctypes.pythonapi.PyThread_tss_alloc.restype = ctypes.c_void_p
        key = ctypes.c_void_p(ctypes.pythonapi.PyThread_tss_alloc())
        ctypes.pythonapi.PyThread_tss_create(key)
        ctypes.pythonapi.PyThread_tss_free(key)


def serve() -> object:
    """Returns only in a fork, and then with its own objects, as freeing them would copy their pages."""
    requests = _socket.socket(fileno=3)
    mask = ctypes.create_string_buffer(128)
    libc.sigaddset(mask, _signal.SIGCHLD)
    deaths = libc.signalfd(-1, mask, os.O_NONBLOCK)
    check(min(deaths, 0))
    answers: Dict[int, int] = {}
    poller = select.poll()
    poller.register(3, select.POLLIN)
    poller.register(deaths, select.POLLIN)
    rehearse()
    gc.collect()
    gc.freeze()
    fill_pools()
    fill_heap()
    requests.send(b"{}")
    while True:
        for ready, _ in poller.poll():
            if ready == deaths:
                os.read(deaths, 128)
                report(answers)
            elif start(forks := receive(requests), answers):
                requests.detach()
                return forks, requests, poller, answers, mask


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
_signal.pthread_sigmask(_signal.SIG_BLOCK, CHILD_SIGNALS)  # Before there can be a thread that would take them.
if "huge" in sys.argv:
    move_code_to_huge_pages()
program: Dict[str, Any] = {"__name__": "reprise"}
exec(compile(os.pread(0, os.fstat(0).st_size, 0), "<reprise>", "exec"), program)
del sys.argv[1:]
leftovers = serve()
program["main"]()
leave()
