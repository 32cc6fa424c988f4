"""An agent and an environment with which Harbor's runner takes scripted steps without Docker.

The environment is the least that gives a task its own /tests and /logs: a folder, which each
command enters through bubblewrap. It has no image, no limits and no process between commands.
"""

import asyncio
import json
import os
import shutil
import tempfile
from pathlib import Path

from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.models.agent.context import AgentContext


class Script(BaseAgent):  # type: ignore[misc]
    """Runs the commands that $SCRIPT lists in JSON."""

    @staticmethod
    def name() -> str:
        return "script"

    def version(self) -> str:
        return "1"

    async def setup(self, environment: BaseEnvironment) -> None:
        pass

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        for command in json.loads(os.environ["SCRIPT"]):
            await environment.exec(command)


class Folder(BaseEnvironment):  # type: ignore[misc]
    capabilities = EnvironmentCapabilities(mounted=True)

    def __init__(self, **settings: object) -> None:
        super().__init__(**{**settings, "auto_mounting": True})  # The logs are shared with the host, as under Docker.

    @staticmethod
    def type() -> str:
        return "folder"

    def _validate_definition(self) -> None:
        pass

    async def start(self, force_build: bool) -> None:
        self.root = Path(tempfile.mkdtemp())
        self.enter = ["bwrap", "--unshare-user", "--bind", str(self.root), "/", "--dev-bind", "/dev/null", "/dev/null"]
        for name in ("/usr", "/bin", "/lib", "/lib64"):
            self.enter += ["--ro-bind-try", name, name]
        for mount in self._host_mounts:
            self.enter += ["--bind", mount["source"], mount["target"]]

    async def stop(self, delete: bool) -> None:
        shutil.rmtree(self.root)

    def inside(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        shutil.copy(source_path, self.inside(target_path))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        shutil.copytree(source_dir, self.inside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        shutil.copy(self.inside(source_path), target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        shutil.copytree(self.inside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        process = await asyncio.create_subprocess_exec(
            *self.enter,
            *("--chdir", cwd or "/", "bash", "-c", command),
            env={"PATH": "/usr/bin:/bin", **(env or {})},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        stdout, stderr = await process.communicate()
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=process.returncode)
