"""Runs the user's grader as a task's verifier. Without messages it only loads it."""

import json
import os
import random
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Dict, List, Optional

from reprise_user_load import as_json, call_grader, function_of, load, own_traceback

RESULT = "/logs/verifier/reward.json"


class TaskModules:
    """Finds modules in the task's folders, after all others. Where the image has one, the grader gets that version,
    since it may be the grader's helper, unless the task trusts the policy with it."""

    def __init__(self, folders: List[str], image: str, trusts: List[str]) -> None:
        self.folders, self.image, self.trusts = folders, image, trusts

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if path is not None:
            return None
        spec = PathFinder.find_spec(name, [self.image + folder for folder in self.folders])
        places = [os.path.join(folder, name) for folder in self.folders]
        if spec is None or any(
            trust.startswith((place + ".", place + "/")) for trust in self.trusts for place in places
        ):
            return PathFinder.find_spec(name, self.folders)
        spec.origin = spec.origin and spec.origin[len(self.image) :]  # The files beside it are the episode's.
        return spec

    def held_back(self) -> List[str]:
        """Returns the modules that came from the image, and that the policy has changed."""
        loaded = [
            getattr(vars(module).get("__loader__"), "path", None)
            for module in sys.modules.values()
            if type(module) is type(sys)
        ]
        own = [path for path in loaded if isinstance(path, str) and path.startswith(self.image + "/")]
        return sorted(path[len(self.image) :] for path in own if content(path) != content(path[len(self.image) :]))


def content(path: str) -> Optional[bytes]:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as file:
        return file.read(1 << 24)


def main() -> None:
    with open("/tests/request.json", encoding="utf-8") as file:
        request = json.load(file)
    random.seed(request["seed"])
    folders = [os.path.abspath(folder) for folder in [*os.environ.get("PYTHONPATH", ".").split(":"), "."]]
    sys.path[:] = [entry for entry in sys.path if entry not in folders]
    modules = TaskModules(folders, request["image"], request.get("trusts", []))
    sys.meta_path.append(modules)
    result: Dict[str, Any] = {}
    try:
        grade = function_of(load(request["grader"]["name"], request["grader"]["source"]), "grade", "task, completion")
        if "messages" in request:
            reward = call_grader(grade, request["task"], request["completion"], request["messages"])
            result["value"] = json.dumps(reward, default=as_json)
    except Exception as error:
        result["traceback"] = own_traceback(error)[-65536:]
    with open(RESULT, "w") as file:
        json.dump({**result, "held_back": modules.held_back()}, file)
    sys.stdout.flush()
    os._exit(0)  # A thread of the grader's would keep it from ending.
