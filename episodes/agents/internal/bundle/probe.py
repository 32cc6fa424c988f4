"""Describe the interpreter outside any virtual environment, as JSON."""

import json
import os
import sys

library = os.path.dirname(os.path.realpath(os.__file__))
print(
    json.dumps(
        {
            "executable": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
            "library": library,
            "place": os.path.join(getattr(sys, "platlibdir", "lib"), os.path.basename(library)),
        }
    )
)
