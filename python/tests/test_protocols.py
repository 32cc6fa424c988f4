"""Trainers' own clients, unmodified."""

import asyncio
import base64
from typing import Any

import pytest
import sandbox_fusion as fusion
from conftest import Server
from openenv.core.generic_client import GenericEnvClient


def test_sandbox_fusion_runs_code(server: Server) -> None:
    request = fusion.RunCodeRequest(
        language="python",
        code="print(input()); open('out', 'w').write(open('in').read().upper())",
        stdin="hello\n",
        files={"in": base64.b64encode(b"abc").decode()},
        fetch_files=["out"],
    )
    for result in (
        fusion.run_code(request, server.url, max_attempts=1),
        asyncio.run(fusion.run_code_async(request, server.url, max_attempts=1)),
    ):
        assert (result.status, result.compile_result) == (fusion.RunStatus.Success, None)
        assert (result.run_result.stdout, result.run_result.stderr, result.run_result.return_code) == ("hello\n", "", 0)
        assert base64.b64decode(result.files["out"]) == b"ABC"


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({"language": "bash", "code": "true"}, "Success"),
        ({"language": "bash", "code": "exit 3"}, "run failed"),
        ({"language": "python", "code": "while True: pass", "run_timeout": 0.3}, "timed out"),
        ({"language": "cpp", "code": "int main() {}", "compile_timeout": 120}, "Success"),
        ({"language": "cpp", "code": "int main( {", "compile_timeout": 120}, "did not compile"),
    ],
)
def test_sandbox_fusion_tells_outcomes_apart(server: Server, fields: dict[str, Any], want: str) -> None:
    names = fusion.SummaryMapping(RunFailed="run failed", RunTimeout="timed out", CompileFailed="did not compile")
    result = fusion.run_code(fusion.RunCodeRequest(**fields), server.url, max_attempts=1)
    assert fusion.summary_run_code_result(result, names) == want


def test_openenv_plays_episodes(server: Server) -> None:
    with GenericEnvClient(base_url=server.url, message_timeout_s=300).sync() as env:
        assert "answer.txt" in env.reset(dataset="shell").observation["instruction"]
        seen = env.step({"command": "cat data/* | wc -l | tee answer.txt"})
        assert (seen.observation["output"], seen.reward, seen.done) == ("42\n", None, False)
        assert env.state()["step_count"] == 1
        last = env.step({"completion": "Done."})
        assert (last.reward, last.done) == (1, True)

        env.reset(dataset="one-liners", task_id="add")
        with pytest.raises(RuntimeError, match="give a completion"):
            env.step({"command": "ls"})
        assert env.step({"completion": " a - b"}).reward == 0


def test_openenv_pings_are_answered_during_a_step(server: Server) -> None:
    client = GenericEnvClient(
        base_url=server.url, message_timeout_s=300, websocket_ping_interval_s=0.2, websocket_ping_timeout_s=4
    )
    with client.sync() as env:
        env.reset(dataset="shell")
        assert env.step({"command": "sleep 5; echo awake"}).observation["output"] == "awake\n"
