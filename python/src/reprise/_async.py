"""The client for asyncio. Its methods are those of the blocking one, which documents them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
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


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self, url: str | None = None, *, token: str | None = None, ca_file: str | None = None, patience: float = 60
    ) -> None:
        self._http, self._patience = httpx.AsyncClient(**_api.connection(url, token, ca_file)), patience

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def _send(self, call: _api.Call[T]) -> T:
        patience = _api.Patience(self._patience)
        while True:
            try:
                return call.read(await self._http.send(call.request(self._http)))
            except (httpx.TransportError, RepriseError) as error:
                await asyncio.sleep(patience.delay(error, call.repeatable))

    async def tasks(self, dataset: str, policy_version: str | None = None) -> list[Task]:
        found: list[Task] = []
        while page := await self._send(_api.tasks(dataset, len(found), policy_version)):
            found += page
        return found

    async def add_tasks(self, dataset: str, rows: Iterable[Mapping[str, Any]]) -> list[str]:
        return await self._send(_api.add_tasks(dataset, rows))

    async def score(
        self, dataset: str | None, samples: Iterable[Sample], policy_version: str | None = None
    ) -> list[Outcome]:
        return await self._send(_api.score(dataset, samples, policy_version))

    async def start_rollout(
        self, dataset: str | None, tasks: Iterable[TaskChoice], *, policy: str, agent: str | None = None, **fields: Any
    ) -> Rollout:
        return await self._send(_api.start_rollout(dataset, tasks, {"policy": policy, "agent": agent, **fields}))

    async def rollout(self, rollout_id: str) -> Rollout:
        return await self._send(_api.rollout("GET", rollout_id))

    async def cancel(self, rollout_id: str) -> Rollout:
        return await self._send(_api.rollout("DELETE", rollout_id))

    async def stream(self, rollout_id: str, cursor: int = 0) -> AsyncIterator[RolloutEpisode]:
        stream = _api.Stream(rollout_id, cursor, self._patience)
        while True:
            try:
                async with self._http.stream("GET", stream.reconnect()) as response:
                    if not response.is_success:
                        await response.aread()
                    _api.check(response)
                    stream.patience.reset()
                    async for chunk in response.aiter_bytes():
                        for episode in stream.feed(chunk):
                            yield episode
                if stream.complete(await self._send(stream.status)):
                    return
            except (httpx.TransportError, RepriseError) as error:
                await asyncio.sleep(stream.patience.delay(error))

    async def groups(self, rollout: Rollout | str) -> AsyncIterator[list[RolloutEpisode]]:
        groups = _api.Groups()
        async for episode in self.stream(rollout if isinstance(rollout, str) else rollout.id):
            if group := groups.add(episode):
                yield group

    async def open(
        self,
        dataset: str | None,
        task: TaskChoice,
        seed: int | None = None,
        *,
        group_id: str | None = None,
        policy_version: str | None = None,
    ) -> AsyncEpisode:
        call = _api.open_episode(dataset, task, seed=seed, group_id=group_id, policy_version=policy_version)
        return AsyncEpisode(self, *await self._send(call), 0)


class AsyncEpisode(_api.EpisodeState):
    """`Episode`, for asyncio."""

    def __init__(self, client: AsyncClient, episode_id: str, task: Task, steps: int) -> None:
        super().__init__(episode_id, task, steps)
        self._client = client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def step(self, command: str, *, tokens: Tokens | None = None) -> Observation:
        return await self._client._send(self._step(tokens, command=command))

    async def call(self, tool: str, /, **arguments: Any) -> Observation:
        return await self._client._send(self._step(tool=tool, arguments=arguments))

    async def reply(self, completion: str, *, user: str | None = None, tokens: Tokens | None = None) -> Observation:
        return await self._client._send(self._step(tokens, completion=completion, user=user))

    async def turn(
        self, message: str, calls: Sequence[ToolCall] = (), *, tokens: Tokens | None = None
    ) -> list[Observation]:
        seen = []
        for step in self._turn(message, calls, tokens):
            seen.append(await self._client._send(step))
            if seen[-1].done:
                break
        return seen

    async def fork(self, n: int = 1) -> list[AsyncEpisode]:
        forks = await self._client._send(self._fork(n))
        return [AsyncEpisode(self._client, fork, self.task, self.steps) for fork in forks]

    async def grade(self, final: bool = False, stop_reason: str | None = None) -> Outcome:
        return await self._client._send(self._grade(final, stop_reason))

    async def close(self) -> None:
        try:
            await self._client._send(self._close())
        except RepriseError as error:
            if error.status != 404:
                raise
