"""A Gymnasium environment over a served dataset. It needs the extra `gym`."""

from __future__ import annotations

import string
from typing import Any

import gymnasium

from reprise._api import RepriseError
from reprise._sync import Client, Episode


class AnyText(gymnasium.spaces.Text):
    """All strings. Samples are short and printable."""

    def __init__(self) -> None:
        super().__init__(max_length=64, min_length=0, charset=string.ascii_letters + " ")

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class Env(gymnasium.Env[str, str]):
    """Observations and actions are text.

    In an interactive task an action is a shell command, and `submit` ends the episode. In any other
    the first action is the completion. The reward comes with the last step, and is 0 until then.
    `reset` picks a task at random, unless its options have a `task_id`.
    """

    def __init__(self, dataset: str, url: str | None = None, *, submit: str = "submit", **connection: Any) -> None:
        self.observation_space, self.action_space = AnyText(), AnyText()
        self.episode: Episode | None = None
        self._client, self._dataset, self._submit = Client(url, **connection), dataset, submit
        self._task_ids = [task.task_id for task in self._client.tasks(dataset)]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._drop()
        task_id = (options or {}).get("task_id", self._task_ids[self.np_random.integers(len(self._task_ids))])
        self.episode = self._client.open(self._dataset, task_id, seed=int(self.np_random.integers(2**31)))
        return self.episode.task.instruction, {"task_id": self.episode.task.task_id}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Raises RepriseError if the service could not grade the episode, since 0 would blame the policy."""
        episode = self.episode
        if episode is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        is_command = episode.task.interactive and action.strip() != self._submit
        seen = episode.step(action) if is_command else episode.reply(action)
        info: dict[str, Any] = {"exit_code": seen.exit_code, "timed_out": seen.timed_out}
        if not seen.done:
            return seen.output, 0.0, False, False, info
        outcome, self.episode = episode.grade(final=True), None
        if outcome.reward is None:
            raise RepriseError(f"episode {episode.id} ended in error: {outcome.error}")
        out_of_budget = seen.stop_reason == "timeout" or seen.stop_reason.startswith("max_")
        info |= {"verdict": outcome.verdict, "stop_reason": outcome.stop_reason, "scores": outcome.scores}
        return seen.output, outcome.reward, not out_of_budget, out_of_budget, info

    def close(self) -> None:
        self._drop()
        self._client.close()

    def _drop(self) -> None:
        episode, self.episode = self.episode, None
        if episode is not None:
            episode.close()
