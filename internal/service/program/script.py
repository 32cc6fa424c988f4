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


def main() -> None:
    """Returns, or raises SystemExit, so that Python ends the script's threads and flushes its files."""
    with open(3, "rb", buffering=0) as source:
        request = json.loads(source.readall())
    os.close(4)
    path, code = request["path"], request["code"].encode()
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    with open(path, "wb") as file:
        file.write(code)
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
