import json
from pathlib import Path

report = json.loads(Path("/workspace/report.json").read_text())
assert report == {"north": 129997, "south": 5885, "west": 2030}, report
