"""Runs the real service: REPRISE_BIN, or else bin/reprise of this checkout."""

import json
import os
import subprocess
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import httpx
import pytest

# The trainers' libraries report no usage, and Ray listens only on loopback. They read these as they are imported.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "python" / "examples"
DATASETS = [EXAMPLES / "shell", EXAMPLES / "one-liners.jsonl", ROOT / "examples" / "demo" / "tasks.jsonl"]
BINARY = os.environ.get("REPRISE_BIN", ROOT / "bin" / "reprise")
# An environment with the tools echo and crash, whose user leaves at "bye", and which gives 1 for "good", or else 0.25.
PARROT = ROOT / "python" / "tests" / "parrot"
PARROT_FLAGS = [f"--toolset={PARROT}/tools.py", f"--user={PARROT}/user.py", f"--grader={PARROT}/grade.py"]
MAX_EPISODES = 12


class Server:
    def __init__(self, out: Path, *flags: str, datasets: Sequence[Path] = DATASETS) -> None:
        self._command = [BINARY, "serve", *datasets, "--backend", "container", "--out", out, *flags]
        self.out, self.url = out, "http://127.0.0.1:0"
        self.start()

    def start(self) -> None:
        """Starts the service, at its last address if it has had one."""
        address = self.url.partition("://")[2]
        self.process = subprocess.Popen([*self._command, "--listen", address], stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        with self.process.stdout as stdout:
            self.url = stdout.readline().strip()
        assert self.url, "the service did not start"

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(120) == 0

    def recorded(self, episode_ids: Collection[str]) -> dict[str, dict[str, Any]]:
        """Waits until the run has these episodes' tokens, and returns their lines of `export --format tokens`."""
        deadline = time.monotonic() + 60
        while True:
            export = subprocess.run(
                [BINARY, "export", self.out, "--format", "tokens"], capture_output=True, check=False
            )
            lines = {line["episode_id"]: line for line in map(json.loads, export.stdout.splitlines())}
            if lines.keys() >= set(episode_ids):
                return lines
            assert time.monotonic() < deadline, (set(episode_ids) - lines.keys(), export.stderr)
            time.sleep(0.2)

    def open_episodes(self) -> int:
        metrics = httpx.get(self.url + "/metrics").text.splitlines()
        [count] = [line.split()[-1] for line in metrics if line.startswith("reprise_serve_open_episodes")]
        return int(count)


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    started = Server(tmp_path_factory.mktemp("served"))
    yield started
    started.stop()


@pytest.fixture(scope="session")
def parrot(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    flags = [*PARROT_FLAGS, f"--max-episodes={MAX_EPISODES}"]
    started = Server(tmp_path_factory.mktemp("parrot"), *flags, datasets=[PARROT / "parrot.jsonl"])
    yield started
    started.stop()
