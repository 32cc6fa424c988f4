import asyncio
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from conftest import EXAMPLES, Server
from gymnasium.utils.env_checker import check_env

import reprise
from reprise.gym import Env

BROKEN = {"prompt": "def f():\n", "entry_point": "f", "test": "def check(:"}


def test_scores_and_refusals(server: Server) -> None:
    with reprise.Client(server.url) as client:
        texts = [" a + b", " a - b", " '\ud800'"]
        outcomes = client.score("one-liners", [{"task_id": "add", "completion": text} for text in texts])
        assert [outcome.reward for outcome in outcomes] == [1, 0, 0]
        with pytest.raises(reprise.RepriseError, match="has no task") as refusal:
            client.open("one-liners", "missing")
        assert refusal.value.status == 404


def test_async_forks_diverge(server: Server) -> None:
    async def play() -> list[str]:
        async with reprise.AsyncClient(server.url) as client, await client.open("shell", "count-lines") as episode:
            await episode.step("printf 4 > answer.txt")
            forks = await episode.fork(3)
            await asyncio.gather(*(fork.step(f"echo {i} >> answer.txt") for i, fork in enumerate(forks)))
            assert (await episode.step("cat answer.txt")).output == "4"
            return [(await fork.grade(final=True)).verdict for fork in forks]

    assert asyncio.run(play()) == ["fail", "fail", "pass"]


def test_a_rollout_passes_its_agent_to_the_service(server: Server) -> None:
    with reprise.Client(server.url) as client, pytest.raises(reprise.RepriseError, match="an agent needs a model"):
        client.start_rollout(None, [{"question": "1 + 1?", "answer": "2"}], policy="oracle", agent="codex")


def test_a_stream_outlasts_a_killed_service(tmp_path: Path) -> None:
    server = Server(tmp_path / "out", "--concurrency", "1")
    slow = {"prompt": "def f():\n", "entry_point": "f", "test": "def check(f): assert f() is None"}
    slow["canonical_solution"] = "    import time; time.sleep(0.3)"
    try:
        with reprise.Client(server.url, patience=300) as client:
            rollout = client.start_rollout(None, [slow], policy="oracle", n=16)
            seen = []
            for episode in client.stream(rollout.id):
                seen.append(episode)
                if len(seen) == 1:
                    assert client.rollout(rollout.id).state == "running"
                    server.process.kill()
                    server.process.wait()
                    server.start()
        assert [episode.cursor for episode in seen] == list(range(1, 17))
        assert sorted(episode.attempt for episode in seen) == list(range(16))
    finally:
        server.stop()


def test_the_reward_function_takes_what_trl_gives(server: Server) -> None:
    reward = pickle.loads(pickle.dumps(reprise.Reward("one-liners", server.url)))
    chat = [{"role": "assistant", "content": "```python\ndef add(a, b):\n    return a + b\n```"}]
    extras: dict[str, Any] = {"prompts": ["", ""], "completion_ids": [[1], [2]]}
    assert reward(completions=[chat, " 0"], task_id=["add", "square"], **extras) == [1, 0]
    assert reward(completions=["4", " pass"], task=[{"question": "2 + 2?", "answer": "4"}, BROKEN]) == [1, None]
    with pytest.raises(reprise.RepriseError, match="every episode"):
        reward(completions=[" pass"], task=[BROKEN])


def test_the_environment_passes_gymnasiums_checks(server: Server) -> None:
    with Env("one-liners", server.url) as env:
        check_env(env, skip_render_check=True, skip_close_check=True)
        env.reset(options={"task_id": "double"})
        assert env.step(" x + x")[1:4] == (1, True, False)


@pytest.mark.parametrize(
    ("name", "phrase", "times"),
    [("fork", "pass wc -l", 1), ("rollouts", "reward 1", 8), ("gym_loop", "reward 1, terminated True", 1)],
)
def test_examples_run(server: Server, name: str, phrase: str, times: int) -> None:
    environment = {**os.environ, "REPRISE_URL": server.url}
    printed = subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py"], env=environment, text=True)
    assert printed.count(phrase) == times, printed
