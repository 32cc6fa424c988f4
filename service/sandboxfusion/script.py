"""What a fork of the warm interpreter does to run a script. Descriptor 3 holds the request, as JSON."""

import builtins
import importlib
import json
import os
import resource
import sys
import traceback
import types

# Loaded once, so that no script pays for them.
PRELOADED = "bisect collections copy functools heapq io itertools math random re string typing".split()
# What json.loads comes down to. Its wrappers would have the fork copy a hundred pages.
scan_json = vars(json.JSONDecoder())["scan_once"]


def save(path: str, code: bytes) -> None:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    while code:
        code = code[os.write(file, code) :]
    os.close(file)


def main() -> None:
    """Returns, or raises SystemExit, so that Python ends the script's threads and flushes its files."""
    request = scan_json(os.pread(3, os.lseek(3, 0, os.SEEK_END), 0).decode(), 0)[0]
    os.closerange(3, 5)
    path, code = request["path"], request["code"].encode()
    folder = path.rpartition("/")[0]
    if not os.access(folder, os.F_OK):
        os.mkdir(folder)
    os.chdir(folder)
    save(path, code)
    if request["memory"] > 0:
        resource.setrlimit(resource.RLIMIT_AS, (request["memory"], request["memory"]))
    sys.argv[:], sys.path[0] = [path], folder
    sys.path_importer_cache.pop(folder, None)
    for name in request["shadowed"] or ():
        sys.modules.pop(name, None)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__file__=path, __builtins__=builtins)
    try:
        exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    except SystemExit:
        raise
    except BaseException as error:
        own = error.__traceback__.tb_next if error.__traceback__ else None
        hook = traceback.print_exception if sys.excepthook is sys.__excepthook__ else sys.excepthook
        hook(type(error), error.with_traceback(own), own)
        sys.exit(1)


for _name in PRELOADED:
    importlib.import_module(_name)
