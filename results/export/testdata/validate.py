"""Checks each line of standard input with the atif package, and prints who took each of its steps."""

import sys

from atif import Trajectory

for line in sys.stdin.buffer:
    trajectory = Trajectory.model_validate_json(line)
    steps = [step.source + "+" * len(step.tool_calls or []) + "*" * bool(step.is_copied_context) for step in trajectory.steps]
    print(trajectory.schema_version, *steps)
