"""Calls the user's grader in an episode's sandbox, where the policy may have changed any file."""

import ctypes
import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, Callable, Dict, List, Optional

from reprise_user_load import as_json, call_grader, function_of, own_traceback

Message = Dict[str, Any]

PR_SET_DUMPABLE = 4


def keep_private() -> None:
    """Keeps the programs that this process starts, which may be the policy's, from its memory and its input."""
    if ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        raise OSError("prctl failed")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def task_folders() -> List[str]:
    return [os.path.abspath(folder) for folder in [*os.environ.get("PYTHONPATH", ".").split(":"), "."]]


class TaskModules:
    """Finds modules in the task's folders, after all others.

    Where the image has one, the grader gets that version, since it may be the grader's helper, unless the task
    trusts the policy with it. One that only the policy has is not found by a library that tries an optional import.
    """

    def __init__(self, folders: List[str], request: Message) -> None:
        self.folders, self.image, self.trusts = folders, request["image"], request.get("trusts", [])
        self.found: List[str] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if path is not None:
            return None
        spec = PathFinder.find_spec(name, [self.image + folder for folder in self.folders])
        prefixes = tuple(os.path.join(folder, name) + end for folder in self.folders for end in "./")
        if spec is None or any(trust.startswith(prefixes) for trust in self.trusts):
            return PathFinder.find_spec(name, self.folders) if self.is_asked_by_task() else None
        self.found.append(name)
        spec.origin = spec.origin and spec.origin[len(self.image) :]  # The files beside it are the episode's.
        return spec

    def is_asked_by_task(self) -> bool:
        frame: Any = sys._getframe(2)
        while frame.f_globals.get("__name__", "").lstrip("_").startswith(("importlib", "frozen_importlib")):
            frame = frame.f_back
        importer: str = frame.f_globals.get("__file__", "")
        packages = frame.f_globals.get("__package__") or ""
        for _ in range(1 + len(packages.split(".")) if packages else 1):
            importer = os.path.dirname(importer)
        return importer in self.folders

    def forget_changed(self) -> None:
        """Has a module that the tools loaded from the task's folders imported anew, if its file has changed since."""
        for name, module in list(sys.modules.items()):
            path = path_of(module)
            if os.path.dirname(path) in self.folders and content(path) != content(self.image + path):
                del sys.modules[name]

    def held_back(self) -> List[str]:
        """Returns the modules that came from the image, and that the policy has changed."""
        paths = [path_of(module) for name, module in sys.modules.items() if name.partition(".")[0] in self.found]
        own = [path[len(self.image) :] for path in paths if path.startswith(self.image)]
        return sorted(path for path in own if content(path) != content(self.image + path))


def path_of(module: Any) -> str:
    """Returns the file that a module was read from, or ""."""
    loader = vars(module).get("__loader__") if isinstance(module, ModuleType) else None
    return loader.path if isinstance(loader, SourceFileLoader) else ""


def content(path: str) -> Optional[bytes]:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as file:
        return file.read(1 << 24)


def graded(request: Message, task: Any, folders: List[str], load: Callable[[Message], ModuleType]) -> Message:
    """Returns the answer to a request to grade. Without messages it only loads the grader."""
    modules, answer = TaskModules(folders, request), {}
    modules.forget_changed()
    sys.meta_path.append(modules)
    try:
        grade = function_of(load(request["grader"]), "grade", "task, completion")
        if "messages" in request:
            reward = call_grader(grade, task, request["completion"], request["messages"])
            answer["value"] = json.dumps(reward, default=as_json)
    except Exception as error:
        answer["traceback"] = own_traceback(error)[-65536:]
    return {**answer, "held_back": modules.held_back()}
