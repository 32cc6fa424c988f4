"""Runs the real service: REPRISE_BIN, or else bin/reprise of this checkout."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "python" / "examples"
DATASETS = [EXAMPLES / "shell", EXAMPLES / "one-liners.jsonl", ROOT / "examples" / "demo" / "tasks.jsonl"]


class Server:
    def __init__(self, out: Path, *flags: str) -> None:
        binary = os.environ.get("REPRISE_BIN", ROOT / "bin" / "reprise")
        self._command = [binary, "serve", *DATASETS, "--backend", "container", "--out", out, *flags]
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


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    started = Server(tmp_path_factory.mktemp("served"))
    yield started
    started.stop()
