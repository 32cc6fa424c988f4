"""The python tool: runs the policy's code, call after call, in one namespace."""

import ast
import json
import linecache
import sys
import types
from typing import Any, Dict

from reprise_user_load import own_traceback
from reprise_user_serve import serve


def main() -> None:
    home = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path.insert(0, "")
    cells = 0

    def run(line: bytes) -> Dict[str, Any]:
        nonlocal cells
        cells += 1
        source, name = json.loads(line), f"<cell {cells}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        try:
            tree: Any = compile(source, name, "exec", ast.PyCF_ONLY_AST)
            last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, name, "exec"), vars(home))
            if last is not None:
                sys.displayhook(eval(compile(ast.Expression(last.value), name, "eval"), vars(home)))
        except KeyboardInterrupt:
            raise
        except SystemExit as exit:
            return {"refused": exit.code not in (None, 0)}
        except BaseException as error:
            print(own_traceback(error), end="", file=sys.__stderr__)
            return {"refused": True}
        return {}

    serve(run)
