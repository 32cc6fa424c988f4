"""The process that holds the user's tools and simulated user for one episode. It answers each line of JSON on descriptor 3."""

import ast
import contextlib
import gc
import importlib
import io
import json
import os
import random
import site
import sys
import types
from typing import Any, Callable, Dict, List

from reprise_user_grade import Message, graded, keep_private, task_folders
from reprise_user_load import finished, function_of, load, own_traceback
from reprise_user_serve import serve
from reprise_user_tools import Tool, tools_of
from reprise_user_types import BadArgument

# The characters that are sent of each end of a long result. The host keeps fewer.
KEPT = 1 << 16
MAX_TASK = 1 << 20


class Host:
    def __init__(self) -> None:
        self.task: Any = None
        self.modules: Dict[str, types.ModuleType] = {}
        self.tools: Dict[str, Tool] = {}
        self.user: Callable[..., Any]
        self.first_task, self.folders, self.cwd = "", task_folders(), os.getcwd()

    def module(self, file: Message) -> types.ModuleType:
        """A file that plays two parts is loaded once, and so has one state."""
        if file["source"] not in self.modules:
            self.modules[file["source"]] = load(file["name"], file["source"])
        return self.modules[file["source"]]

    def start(self, request: Message) -> Message:
        """Runs before the policy has acted, so all that is imported here is the image's."""
        self.task, image_paths = request["task"], [entry for entry in sys.path if entry]
        self.first_task = json.dumps(self.task)
        random.seed(request["seed"])
        start_only_from(request["image"])
        sys.path[:] = [*image_paths, os.getcwd()]
        tools = [tool for file in request["tools"] for tool in tools_of(self.module(file))]
        self.tools = {tool.name: tool for tool in tools}
        if "user" in request:
            self.user = function_of(self.module(request["user"]), "respond", "task, messages")
        for source in self.modules:
            import_standard_modules(source)
        import_only_from(request["image"], image_paths)
        return {"tools": [tool.definition for tool in tools]}

    def call(self, request: Message) -> Message:
        try:
            text, refused = self.tools[request["tool"]].call(request["arguments"], self.task), False
        except Exception as error:
            # Other libraries have a ToolError with the same meaning.
            if not isinstance(error, BadArgument) and "ToolError" not in [
                kind.__name__ for kind in type(error).__mro__
            ]:
                raise
            text, refused = f"error: {error}", True
        size = len(text.encode(errors="replace"))
        return {
            "text": text if len(text) <= 2 * KEPT else text[:KEPT] + text[-KEPT:],
            "bytes": size,
            "refused": refused,
        }

    def respond(self, request: Message) -> Message:
        said = finished(self.user(self.task, request["messages"]))
        if said is not None and not isinstance(said, str):
            raise TypeError(f"respond() returned {said!r:.100}, which is neither text nor None")
        if len(said or "") > 4 * KEPT:
            raise ValueError(f"respond() returned more than the limit of {4 * KEPT} characters")
        return {"text": said or ""}

    def row(self, _: Message) -> Message:
        """Gets ready for a grader in another process, and returns the row if it has changed."""
        for value in gc.get_objects():
            if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with contextlib.suppress(OSError, ValueError):
                    value.flush()
        with contextlib.suppress(ValueError):  # An array's comparison is neither true nor false.
            if self.task == json.loads(self.first_task):
                return {}
        import pickle

        try:
            packed = pickle.dumps(self.task)
        except Exception as error:
            raise TypeError(
                f"task cannot be copied ({error}): keep that in a variable, or import this file in the grader"
            ) from None
        if len(packed) > MAX_TASK:
            raise ValueError(
                f"task has grown past {MAX_TASK} bytes: keep that in a variable, or import this file in the grader"
            )
        return {"value": packed.hex()}

    def grade(self, request: Message) -> Message:
        return graded(request, self.task, self.folders, self.module)

    def answer(self, line: bytes) -> Message:
        request = json.loads(line)
        try:
            enter(self.cwd)
            answer: Message = getattr(self, request["op"])(request)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return {"traceback": own_traceback(error)[-KEPT:]}
        with contextlib.suppress(OSError):
            self.cwd = os.getcwd()
        return answer


def enter(folder: str) -> None:
    """Goes to what is now at a path, since the policy may have moved or removed the folder that was."""
    os.chdir("/")
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)


def start_only_from(image: str) -> None:
    """Keeps the programs that a tool starts from the places where a policy could add to the image's own."""
    os.environ["PYTHONUSERBASE"] = image + site.getuserbase()
    os.environ["PATH"] = ":".join(
        folder for folder in os.get_exec_path() if os.path.isabs(folder) and os.path.isdir(folder)
    )


def import_standard_modules(source: str) -> None:
    """Imports those that a file imports later, while the system's settings for their libraries are still the image's."""
    for node in ast.walk(ast.parse(source)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in [node.module or ""] if isinstance(node, ast.ImportFrom) else names:
            if name.partition(".")[0] in getattr(sys, "stdlib_module_names", ()):
                with contextlib.suppress(ImportError):
                    importlib.import_module(name)


def import_only_from(image: str, paths: List[str]) -> None:
    """Has later imports read the pristine image, and nothing from the working folder, where a policy could plant a module."""
    here = os.getcwd()
    sys.path[:] = [image + entry if entry in paths else entry for entry in sys.path if entry != here]
    for module in list(sys.modules.values()):
        folders = vars(module).get("__path__") if isinstance(module, types.ModuleType) else None
        if isinstance(folders, list):
            folders[:] = [image + folder if os.path.isdir(image + folder) else folder for folder in folders]


def main() -> None:
    keep_private()
    serve(Host().answer)
