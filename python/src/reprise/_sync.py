"""The blocking client."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import httpx

from reprise import _api
from reprise._api import (
    Observation,
    Outcome,
    RepriseError,
    Rollout,
    RolloutEpisode,
    Sample,
    T,
    Task,
    TaskChoice,
    Tokens,
    ToolCall,
)

if TYPE_CHECKING:
    from typing_extensions import Self


class Client:
    """A connection to `reprise serve`, safe to share between threads.

    `url` and `token` default to REPRISE_URL and REPRISE_TOKEN. While the service is away, requests are
    tried again for `patience` seconds. `dataset` may be None where the service has only one.
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, ca_file: str | None = None, patience: float = 60
    ) -> None:
        self._http, self._patience = httpx.Client(**_api.connection(url, token, ca_file)), patience

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _send(self, call: _api.Call[T]) -> T:
        patience = _api.Patience(self._patience)
        while True:
            try:
                return call.read(self._http.send(call.request(self._http)))
            except (httpx.TransportError, RepriseError) as error:
                time.sleep(patience.delay(error, call.repeatable))

    def tasks(self, dataset: str, policy_version: str | None = None) -> list[Task]:
        """Lists a served dataset, with each task's results so far: all of them, or one policy version's."""
        found: list[Task] = []
        while page := self._send(_api.tasks(dataset, len(found), policy_version)):
            found += page
        return found

    def add_tasks(self, dataset: str, rows: Iterable[Mapping[str, Any]]) -> list[str]:
        """Adds rows to a served dataset, and returns their task ids. Adding a row again changes nothing."""
        return self._send(_api.add_tasks(dataset, rows))

    def score(self, dataset: str | None, samples: Iterable[Sample], policy_version: str | None = None) -> list[Outcome]:
        """Grades attempts, and returns their outcomes in order."""
        return self._send(_api.score(dataset, samples, policy_version))

    def start_rollout(
        self, dataset: str | None, tasks: Iterable[TaskChoice], *, policy: str, agent: str | None = None, **fields: Any
    ) -> Rollout:
        """Starts a rollout. `fields` are those of POST /v1/rollouts, such as n, base_url and policy_version.

        The budgets are among them: max_steps, max_total_tokens, and the durations max_model_time,
        max_sandbox_time and timeout.

        `agent` names one that is installed on the service's host, or "none"; by default it is the service's own.
        """
        return self._send(_api.start_rollout(dataset, tasks, {"policy": policy, "agent": agent, **fields}))

    def rollout(self, rollout_id: str) -> Rollout:
        """Says how far a rollout has come."""
        return self._send(_api.rollout("GET", rollout_id))

    def cancel(self, rollout_id: str) -> Rollout:
        """Stops a rollout. What has finished can still be streamed."""
        return self._send(_api.rollout("DELETE", rollout_id))

    def stream(self, rollout_id: str, cursor: int = 0) -> Iterator[RolloutEpisode]:
        """Yields each episode once, as it finishes, across restarts of the service. Raises if the rollout fails."""
        stream = _api.Stream(rollout_id, cursor, self._patience)
        while True:
            try:
                with self._http.stream("GET", stream.reconnect()) as response:
                    if not response.is_success:
                        response.read()
                    _api.check(response)
                    stream.patience.reset()
                    for chunk in response.iter_bytes():
                        yield from stream.feed(chunk)
                if stream.complete(self._send(stream.status)):
                    return
            except (httpx.TransportError, RepriseError) as error:
                time.sleep(stream.patience.delay(error))

    def groups(self, rollout: Rollout | str) -> Iterator[list[RolloutEpisode]]:
        """Yields each group as soon as all its episodes have ended, those with the verdict "error" included.

        A group that a cancelled rollout left incomplete is not yielded.
        """
        groups = _api.Groups()
        for episode in self.stream(rollout if isinstance(rollout, str) else rollout.id):
            if group := groups.add(episode):
                yield group

    def open(
        self,
        dataset: str | None,
        task: TaskChoice,
        seed: int | None = None,
        *,
        group_id: str | None = None,
        policy_version: str | None = None,
    ) -> Episode:
        """Opens a step-by-step episode. It waits while other open episodes leave the host no room."""
        call = _api.open_episode(dataset, task, seed=seed, group_id=group_id, policy_version=policy_version)
        return Episode(self, *self._send(call), 0)


class Episode(_api.EpisodeState):
    """An open episode. Leaving a `with` block closes it."""

    def __init__(self, client: Client, episode_id: str, task: Task, steps: int) -> None:
        super().__init__(episode_id, task, steps)
        self._client = client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def step(self, command: str, *, tokens: Tokens | None = None) -> Observation:
        """Runs a command in the episode's shell, once, even if the request has to be sent again."""
        return self._client._send(self._step(tokens, command=command))

    def call(self, tool: str, /, **arguments: Any) -> Observation:
        """Calls one of `task.tools`, such as an MCP server's."""
        return self._client._send(self._step(tool=tool, arguments=arguments))

    def reply(self, completion: str, *, user: str | None = None, tokens: Tokens | None = None) -> Observation:
        """Replies to the user. That ends the episode, unless its simulated user answers, or `user` is the answer."""
        return self._client._send(self._step(tokens, completion=completion, user=user))

    def turn(self, message: str, calls: Sequence[ToolCall] = (), *, tokens: Tokens | None = None) -> list[Observation]:
        """Takes a model's whole turn: a step for each call, or else a reply. No call runs after one that is `done`."""
        seen = []
        for step in self._turn(message, calls, tokens):
            seen.append(self._client._send(step))
            if seen[-1].done:
                break
        return seen

    def fork(self, n: int = 1) -> list[Episode]:
        """Returns n episodes in this one's state. Each must be closed."""
        return [Episode(self._client, fork, self.task, self.steps) for fork in self._client._send(self._fork(n))]

    def grade(self, final: bool = False, stop_reason: str | None = None) -> Outcome:
        """Grades a throwaway fork. With `final`, grades in place and closes the episode."""
        return self._client._send(self._grade(final, stop_reason))

    def close(self) -> None:
        """Closes the episode, unless it is closed already. It is scored only if it took a step of its own."""
        try:
            self._client._send(self._close())
        except RepriseError as error:
            if error.status != 404:
                raise
