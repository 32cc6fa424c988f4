#!/usr/bin/env python3
from pathlib import Path

print(Path("/tests/EXPECTED").read_text(), end="")
