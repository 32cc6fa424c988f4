"""The client on an environment with tools and a simulated user."""

import asyncio
import math

import pytest
from conftest import Server

import reprise
from reprise import Tokens, ToolCall
from reprise.gym import Env


def test_an_episode_takes_calls_and_further_turns(parrot: Server) -> None:
    long = list(range(20000))
    with reprise.Client(parrot.url) as client, client.open(None, "first", group_id="g", policy_version="v") as episode:
        assert episode.task.user and {tool["name"] for tool in episode.task.tools} == {"echo", "crash"}
        assert episode.call("echo", text="a").content == "echo: a"
        calls = [ToolCall("echo", {"text": "b"}), ToolCall("echo", '{"text": ')]
        good, malformed = episode.turn("Two calls.", calls, tokens=Tokens([1], [2, 3], [-0.5, math.nan]))
        assert good.content == "echo: b" and "JSON" in malformed.content and not malformed.done
        assert episode.reply("one two").content == "You said 2 words."
        assert episode.reply("bye", user="Wait.").content == "Wait."
        last = episode.reply("good", tokens=Tokens([1, 2, 3, *long], [4], finish_reason="length"))
        assert (last.done, last.stop_reason) == (True, "length")
        assert episode.grade(final=True).reward == 1
    line = parrot.recorded([episode.id])[episode.id]
    assert line["group_id"] == "g"
    assert [sequence["loss_mask"] for sequence in line["sequences"]] == [[0, 1, 1, *[0] * len(long), 1]]


def test_new_tasks_are_listed_with_their_results(parrot: Server) -> None:
    rows = [{"id": "added", "prompt": "Say more.", "level": "new"}]

    async def play() -> None:
        async with reprise.AsyncClient(parrot.url) as client:
            assert await client.add_tasks("parrot", rows) == ["added"]
            for reply in "good bye", "bye":
                async with await client.open("parrot", "added", policy_version="a&b") as episode:
                    await episode.reply(reply)
                    await episode.grade(final=True)
            assert (await client.tasks("parrot", "other"))[-1].pass_rate is None

    asyncio.run(play())
    with reprise.Client(parrot.url) as client:
        assert client.add_tasks("parrot", rows) == ["added"]
        task = client.tasks("parrot", policy_version="a&b")[-1]
    assert (task.task_id, task.metadata["level"]) == ("added", "new")
    assert (task.episodes, task.errors, task.pass_rate, task.mean_reward) == (2, 0, 0.5, 0.625)


def test_groups_come_whole_and_with_their_errors(server: Server) -> None:
    solved = {"task_id": "solved", "question": "1 + 1?", "answer": "2"}
    broken = {"task_id": "broken", "prompt": "def f():\n", "entry_point": "f", "test": "def check(:"}
    broken["canonical_solution"] = "    pass"

    async def again(rollout_id: str) -> list[list[reprise.RolloutEpisode]]:
        async with reprise.AsyncClient(server.url) as client:
            return [group async for group in client.groups(rollout_id)]

    with reprise.Client(server.url) as client:
        budgets = {"max_total_tokens": 1000, "max_model_time": "1m", "max_sandbox_time": "1m", "timeout": "30s"}
        rollout = client.start_rollout(None, [solved, broken], policy="oracle", n=2, **budgets)
        groups = list(client.groups(rollout))
    assert {group[0].task_id: [(e.attempt, e.reward) for e in group] for group in groups} == {
        "solved": [(0, 1), (1, 1)],
        "broken": [(0, None), (1, None)],
    }
    assert asyncio.run(again(rollout.id)) == groups


def test_gymnasium_actions_call_tools_and_reply(parrot: Server) -> None:
    with Env("parrot", parrot.url) as env:
        assert len(env.reset(options={"task_id": "first", "group_id": "g"})[1]["tools"]) == 2
        assert env.step('<tool_call>{"name": "echo", "arguments": {"text": "a"}}</tool_call>')[:3] == (
            "echo: a",
            0,
            False,
        )
        assert env.step("Hello there")[:3] == ("You said 2 words.", 0, False)
        assert env.step("good bye")[1:4] == (1, True, False)
        env.reset()
        with pytest.raises(reprise.RepriseError, match="ZeroDivisionError"):
            env.step('<tool_call>{"name": "crash"}</tool_call>')
