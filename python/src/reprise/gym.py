"""A Gymnasium environment over a served dataset. It needs the extra `gym`."""

from __future__ import annotations

import re
import string
from typing import Any

import gymnasium

from reprise import _toolcalls
from reprise._api import Observation, RepriseError
from reprise._sync import Client, Episode


class AnyText(gymnasium.spaces.Text):
    """All strings. Samples are short and printable."""

    def __init__(self) -> None:
        super().__init__(max_length=64, min_length=0, charset=string.ascii_letters + " ")

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class Env(gymnasium.Env[str, str]):
    """Observations and actions are text.

    An action with `<tool_call>{"name": ..., "arguments": {...}}</tool_call>` calls the task's tools. Any other is
    a reply, which ends the episode unless a simulated user answers. But in a task with a shell it is a command,
    unless it starts with a call, or with `submit`, after which comes the reply. The reward comes with the last
    step, and is 0 until then.

    `reset` picks a task at random. Its options are `task_id`, `group_id` and `policy_version`.
    """

    def __init__(self, dataset: str, url: str | None = None, *, submit: str = "submit", **connection: Any) -> None:
        self.observation_space, self.action_space = AnyText(), AnyText()
        self.episode: Episode | None = None
        self._client, self._dataset, self._submit = Client(url, **connection), dataset, submit
        self._task_ids = [task.task_id for task in self._client.tasks(dataset)]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._drop()
        options = options or {}
        task_id = options.get("task_id", self._task_ids[self.np_random.integers(len(self._task_ids))])
        self.episode = self._client.open(
            self._dataset,
            task_id,
            seed=int(self.np_random.integers(2**31)),
            group_id=options.get("group_id"),
            policy_version=options.get("policy_version"),
        )
        task = self.episode.task
        return task.instruction, {"task_id": task.task_id, "messages": task.messages, "tools": task.tools}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Raises RepriseError if the service could not grade the episode, since 0 would blame the policy."""
        episode = self.episode
        if episode is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        text, seen = self._act(episode, action)
        info: dict[str, Any] = {"exit_code": seen.exit_code, "timed_out": seen.timed_out}
        if not seen.done:
            return text, 0.0, False, False, info
        outcome, self.episode = episode.grade(final=True), None
        if outcome.reward is None:
            raise RepriseError(f"episode {episode.id} ended in error: {outcome.error}")
        out_of_budget = seen.stop_reason == "timeout" or seen.stop_reason.startswith("max_")
        info |= {"verdict": outcome.verdict, "stop_reason": outcome.stop_reason, "scores": outcome.scores}
        return text, outcome.reward, not out_of_budget, out_of_budget, info

    def close(self) -> None:
        self._drop()
        self._client.close()

    def _act(self, episode: Episode, action: str) -> tuple[str, Observation]:
        """Takes an action's steps, and returns what to show of them, and the last one's observation."""
        has_shell = any(tool["name"] == "bash" for tool in episode.task.tools)
        message, calls = _toolcalls.parse(action) if episode.task.tools else (action, [])
        # A command may well hold such a text, so there only one that starts with a call is taken for calls.
        if calls and (not has_shell or action.lstrip().startswith("<tool_call>")):
            seen = episode.turn(message, calls)
            return "\n".join(observation.content for observation in seen), seen[-1]
        if has_shell:
            submitted = re.fullmatch(rf"\s*{re.escape(self._submit)}(?:\s+(.*))?", action, re.DOTALL)
            if not submitted:
                ran = episode.step(action)
                return ran.output, ran
            action = submitted[1] or action
        answer = episode.reply(action)
        return answer.content, answer

    def _drop(self) -> None:
        episode, self.episode = self.episode, None
        if episode is not None:
            episode.close()
