"""Plays one episode with a trainer's own model, and keeps its tokens. TRL's and verl's adapters share this."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from reprise import _api
from reprise._api import Outcome, RepriseError, TaskChoice, Tokens, ToolCall
from reprise._async import AsyncClient, AsyncEpisode
from reprise._chat import Chat

log = logging.getLogger("reprise")

# So many requests to open an episode are under way at most, since each may hold a connection for long.
MAX_OPENING = 32
# A cancelled opening is awaited for so many seconds, so that an episode which was opened meanwhile is closed.
CANCEL_WAIT = 5.0


@dataclass(frozen=True)
class Sampled:
    """The tokens of one turn of the model, with the token that it stopped at."""

    ids: list[int]
    logprobs: list[float | None] | None = None


Generate = Callable[[list[int], int], Awaitable[Sampled]]
"""Samples a turn after a prompt. It is given the most tokens that fit, and any more are cut off."""


@dataclass(frozen=True)
class Limits:
    """How long an episode may grow. `completion` counts all tokens after the prompt, the environment's too."""

    completion: int
    context: int
    turns: int | None = None


@dataclass
class Trajectory:
    """An episode as one sequence, `prompt_ids + completion_ids`, which only grows.

    Each turn was sampled after exactly the tokens that come before it here. `mask` and `logprobs` are as long as
    `completion_ids`, and are 0 for the environment's tokens. `logprobs` is None if a turn came without them.
    """

    prompt_ids: list[int]
    completion_ids: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    logprobs: list[float | None] | None = field(default_factory=list)
    turns: int = 0
    calls: int = 0
    truncated: bool = False

    def add_turn(self, sampled: Sampled) -> None:
        self.turns += 1
        self._add(sampled.ids, 1, sampled.logprobs)

    def add_environment(self, ids: list[int]) -> None:
        self._add(ids, 0, [0.0] * len(ids))

    def _add(self, ids: list[int], mask: int, logprobs: list[float | None] | None) -> None:
        self.completion_ids += ids
        self.mask += [mask] * len(ids)
        self.logprobs = None if self.logprobs is None or logprobs is None else self.logprobs + logprobs


class Opener:
    """Opens episodes as the service has room for them. It belongs to one event loop."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self._opening = asyncio.Semaphore(MAX_OPENING)
        self._warned = False

    @contextlib.asynccontextmanager
    async def open(self, dataset: str | None, task: TaskChoice, **labels: Any) -> AsyncIterator[AsyncEpisode]:
        """Waits for an episode, and closes it on every path."""
        async with self._opening:
            episode = await self._wait_for_room(dataset, task, labels)
        try:
            yield episode
        finally:
            closing = asyncio.ensure_future(_close(episode))
            try:
                await asyncio.shield(closing)
            except asyncio.CancelledError:
                await closing
                raise

    async def _wait_for_room(self, dataset: str | None, task: TaskChoice, labels: dict[str, Any]) -> AsyncEpisode:
        began = time.monotonic()
        while True:
            opening = asyncio.ensure_future(self._open(dataset, task, labels))
            try:
                return await asyncio.shield(opening)
            except asyncio.CancelledError:
                with contextlib.suppress(RepriseError, asyncio.TimeoutError):
                    await _close(await asyncio.wait_for(opening, CANCEL_WAIT))
                raise
            except RepriseError as error:
                if error.status != 429:
                    raise
                if not self._warned:
                    self._warned = True
                    log.warning("episodes wait for others to end: %s", error)
            await asyncio.sleep(random.uniform(0.5, 1) * min(0.1 + (time.monotonic() - began) / 4, 1))

    async def _open(self, dataset: str | None, task: TaskChoice, labels: dict[str, Any]) -> AsyncEpisode:
        """Outlasts a restart of the service. At worst a lost answer leaves an episode that expires with no row."""
        call = replace(_api.open_episode(dataset, task, **labels), repeatable=True)
        return AsyncEpisode(self.client, *await self.client._send(call), 0)


async def _close(episode: AsyncEpisode) -> None:
    try:
        await episode.close()
    except RepriseError as error:
        log.warning("episode %s stays open until the service's --idle-timeout: %s", episode.id, error)


async def play(episode: AsyncEpisode, chat: Chat, generate: Generate, limits: Limits) -> tuple[Trajectory, Outcome]:
    """Plays an open episode to its end or to a limit, and grades it. The trajectory has at least one turn.

    An episode that the service loses, as by a restart or its idle timeout, gets the verdict "error".
    """
    trajectory = Trajectory(chat.prompt(episode.task.messages, episode.task.tools))
    if len(trajectory.prompt_ids) >= limits.context:
        raise ValueError(
            f"task {episode.task.task_id}: the prompt has {len(trajectory.prompt_ids)} tokens, "
            f"and the model's context has room for {limits.context}"
        )
    try:
        await _take_turns(episode, chat, generate, limits, trajectory)
        budget = "max_steps" if trajectory.turns == limits.turns else "max_tokens"
        return trajectory, await episode.grade(final=True, stop_reason=budget if trajectory.truncated else None)
    except RepriseError as error:
        if error.status is not None and error.status < 500 and error.status != 404:
            raise
        return trajectory, Outcome(episode.id, "error", None, "error", error=str(error))


async def _take_turns(
    episode: AsyncEpisode, chat: Chat, generate: Generate, limits: Limits, trajectory: Trajectory
) -> None:
    budget = min(limits.completion, limits.context - len(trajectory.prompt_ids))
    while True:
        prompt = trajectory.prompt_ids + trajectory.completion_ids
        room = budget - len(trajectory.completion_ids)
        whole = await generate(prompt, room)
        if not whole.ids:
            raise RuntimeError(f"episode {episode.id}: the model's server returned no tokens")
        sampled = Sampled(whole.ids[:room], whole.logprobs and whole.logprobs[:room])
        trajectory.add_turn(sampled)
        trajectory.truncated = len(sampled.ids) == room and sampled.ids[-1] not in chat.stop_ids
        calls: list[ToolCall] = []
        if trajectory.truncated:
            message = chat.text(sampled.ids)
        else:
            message, calls = await chat.read(prompt, sampled.ids, episode.task.tools)
        tokens = Tokens(prompt, sampled.ids, sampled.logprobs, "length" if trajectory.truncated else "stop")
        seen = await episode.turn(message, calls, tokens=tokens)
        trajectory.calls += len(seen) if calls else 0
        if seen[-1].done or trajectory.truncated:
            return
        given = chat.follow(sampled.ids[-1], calls, [observation.content for observation in seen])
        if len(sampled.ids) + len(given) >= room or trajectory.turns == limits.turns:
            trajectory.truncated = True
            return
        trajectory.add_environment(given)
