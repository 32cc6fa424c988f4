"""Plays a batch of episodes side by side, for a model that generates for a whole batch at a time."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from reprise._api import Outcome, TaskChoice
from reprise._async import AsyncClient
from reprise._chat import Chat
from reprise._play import Limits, Opener, Sampled, Trajectory, play

T = TypeVar("T")

GenerateBatch = Callable[[list[list[int]], int], list[Sampled]]
"""Samples at most so many tokens after each prompt."""
Gather = Callable[[list[Any]], list[Any]]
"""Joins the lists of all the trainer's processes, each of which must call it."""

# A round starts without the episodes that are not open yet, once no episode has moved for so many seconds.
OPENING_WAIT = 1.0


@dataclass(frozen=True)
class Job:
    """An episode to play."""

    dataset: str | None
    task: TaskChoice
    group_id: str | None = None
    policy_version: str | None = None


@dataclass
class _Turn:
    """A turn that an episode waits for. It may take several rounds, each of which adds to `ids`."""

    prompt: list[int]
    room: int
    answer: asyncio.Future[Sampled]
    ids: list[int] = field(default_factory=list)
    logprobs: list[float | None] = field(default_factory=list)


@dataclass(frozen=True)
class _Status:
    """What one process tells the others before each round."""

    finished: bool
    failure: str | None
    longest_prompt: int
    most_room: int


def play_batch(
    connection: Mapping[str, Any],
    jobs: Sequence[Job],
    chat: Chat,
    generate: GenerateBatch,
    limits: Limits,
    gather: Gather = list,
) -> list[tuple[Trajectory, Outcome]]:
    """Plays the jobs in rounds, and returns their results in order. `generate` runs on the caller's thread.

    A round never waits long for an episode to open, since the room for it may be held by those that wait for the
    round, here or in another process. All processes call `generate` equally often, as sharded models and vLLM need.
    """
    batch = _Batch(connection, chat, limits)
    try:
        batch.run(batch.start(jobs))
        while True:
            turns, status, failure = batch.run(batch.next_round())
            everyone: list[_Status] = gather([status])
            if failure:
                raise failure
            if failures := [other.failure for other in everyone if other.failure]:
                raise RuntimeError(f"the rollout failed in another process: {failures[0]}")
            if all(other.finished for other in everyone):
                return batch.results()
            most_room = max(other.most_room for other in everyone)
            if most_room:
                # A server refuses a request that could outgrow the context, so the longest prompt bounds the round.
                max_tokens = min(most_room, limits.context - max(other.longest_prompt for other in everyone))
                prompts = [turn.prompt + turn.ids for turn in turns]
                samples = generate(prompts or [[min(chat.stop_ids)]], max_tokens)
                batch.run(batch.answer(turns, samples[: len(turns)], max_tokens))
    finally:
        batch.close()


class _Batch:
    """The episodes of a batch, as tasks of an event loop on a thread of its own.

    An episode is opening, working (at a step or its grade), waiting for a turn, or finished. The coroutines run on
    the loop, and so need no locks. `close` cancels the tasks, which close their episodes, and then ends the thread.
    """

    def __init__(self, connection: Mapping[str, Any], chat: Chat, limits: Limits) -> None:
        self._opener, self._chat, self._limits = Opener(AsyncClient(**connection)), chat, limits
        self._tasks: list[asyncio.Task[tuple[Trajectory, Outcome]]] = []
        self._waiting: list[_Turn] = []
        self._opening = self._unfinished = 0
        self._failure: BaseException | None = None
        self._moved = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="reprise", daemon=True)
        self._thread.start()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def results(self) -> list[tuple[Trajectory, Outcome]]:
        return [task.result() for task in self._tasks]

    def close(self) -> None:
        try:
            self.run(self._cancel())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def start(self, jobs: Sequence[Job]) -> None:
        self._opening = self._unfinished = len(jobs)
        self._tasks = [asyncio.create_task(self._play(job)) for job in jobs]
        for task in self._tasks:
            task.add_done_callback(self._finished)

    async def next_round(self) -> tuple[list[_Turn], _Status, BaseException | None]:
        """Waits until no episode is working, and takes the turns that are waited for."""
        while not self._failure and len(self._waiting) < self._unfinished:
            only_opening = len(self._waiting) + self._opening == self._unfinished
            self._moved.clear()
            try:
                await asyncio.wait_for(self._moved.wait(), OPENING_WAIT if only_opening else None)
            except asyncio.TimeoutError:
                break
        turns, self._waiting = self._waiting, []
        status = _Status(
            finished=not self._unfinished,
            failure=repr(self._failure) if self._failure else None,
            longest_prompt=max((len(turn.prompt) + len(turn.ids) for turn in turns), default=0),
            most_room=max((turn.room - len(turn.ids) for turn in turns), default=0),
        )
        return turns, status, self._failure

    async def answer(self, turns: list[_Turn], samples: list[Sampled], max_tokens: int) -> None:
        for turn, sampled in zip(turns, samples, strict=True):
            turn.ids += sampled.ids
            turn.logprobs += sampled.logprobs or []
            cut_off = len(sampled.ids) >= max_tokens and sampled.ids[-1] not in self._chat.stop_ids
            if cut_off and len(turn.ids) < turn.room:
                self._waiting.append(turn)
            else:
                turn.answer.set_result(Sampled(turn.ids, turn.logprobs or None))

    async def _play(self, job: Job) -> tuple[Trajectory, Outcome]:
        labels = {"group_id": job.group_id, "policy_version": job.policy_version}
        async with self._opener.open(job.dataset, job.task, **labels) as episode:
            self._opening -= 1
            return await play(episode, self._chat, self._generate, self._limits)

    async def _generate(self, prompt: list[int], room: int) -> Sampled:
        turn = _Turn(prompt, room, self._loop.create_future())
        self._waiting.append(turn)
        self._moved.set()
        return await turn.answer

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._unfinished -= 1
        if not task.cancelled():
            self._failure = self._failure or task.exception()
        self._moved.set()

    async def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._opener.client.close()
