"""The service's requests and answers, without any I/O. Both clients are built on it."""

from __future__ import annotations

import dataclasses
import json
import os
import ssl
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypedDict, TypeVar
from urllib.parse import quote

import httpx

T = TypeVar("T")
Json = dict[str, Any]
Verdict = Literal["pass", "fail", "error"]
TaskChoice = str | int | Mapping[str, Any]
"""The id of a served task, or a dataset's row."""

PAGE = 1000


class RepriseError(Exception):
    """A refusal or a failure of the service. `status` is the HTTP status, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Sample(TypedDict, total=False):
    """An attempt: `task_id` or `task`, with `completion` or, for an interactive task, `actions`."""

    task_id: str | int
    task: Mapping[str, Any]
    completion: str
    actions: list[str | Mapping[str, Any]]


@dataclass(frozen=True)
class Task:
    """What a policy may know of a task. An interactive one takes commands, any other one completion."""

    task_id: str
    instruction: str
    interactive: bool
    messages: list[dict[str, str]] = field(default_factory=list, hash=False)
    """The task as a chat, which ends with the user's question. `instruction` is the same as one text."""
    tools: list[Json] = field(default_factory=list, hash=False)
    """What an open episode may `call`, each with its `name`, `description` and `parameters`."""


@dataclass(frozen=True)
class Outcome:
    """How an episode was graded. `reward` is None if the verdict is "error", which is the service's fault."""

    episode_id: str
    verdict: Verdict
    reward: float | None
    stop_reason: str
    scores: dict[str, float] = field(default_factory=dict)
    error: str = ""
    grader_output: str = ""


@dataclass(frozen=True)
class Observation:
    """What came of a step. Once `done`, the episode takes no more steps, and can still be graded."""

    output: str
    exit_code: int | None
    timed_out: bool
    truncated: bool
    done: bool
    stop_reason: str = ""
    images: list[str] = field(default_factory=list, hash=False)
    """Data URLs, for each of which `output` has a line."""


@dataclass(frozen=True)
class Rollout:
    """How far a rollout has come."""

    id: str
    state: Literal["running", "cancelling", "finished", "cancelled", "failed"]
    episodes: int
    done: int
    errors: int
    error: str = ""


@dataclass(frozen=True)
class TokenSequence:
    """Tokens of one unbroken context. `loss_mask` is 1 for those that the model wrote."""

    token_ids: list[int]
    loss_mask: list[int]
    logprobs: list[float] | None = None


@dataclass(frozen=True, kw_only=True)
class RolloutEpisode(Outcome):
    """One episode of a rollout. `row` holds all that the service sent."""

    cursor: int
    task_id: str
    group_id: str
    attempt: int
    policy_version: str
    completion: str
    sequences: list[TokenSequence]
    row: Json = field(repr=False)


def build(kind: type[T], data: Mapping[str, Any]) -> T:
    """Makes a dataclass of the fields that it knows, since a newer service may send more."""
    names = {f.name for f in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(
        **{name: value for name, value in data.items() if name in names and (value is not None or name != "scores")}
    )


@dataclass(frozen=True)
class Call(Generic[T]):
    """A request, and how to read its answer. Only a repeatable one is sent again if its answer is lost."""

    method: str
    path: str
    body: Json | None
    parse: Callable[[Json], T]
    repeatable: bool = True

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        if self.body is None:
            return http.build_request(self.method, self.path)
        # ASCII, so that half a surrogate pair from a model is no error.
        content = json.dumps({key: value for key, value in self.body.items() if value is not None})
        return http.build_request(self.method, self.path, content=content, headers={"Content-Type": "application/json"})

    def read(self, response: httpx.Response) -> T:
        check(response)
        return self.parse(response.json() if response.content else {})


def check(response: httpx.Response) -> None:
    if not response.is_success:
        try:
            detail = response.json()["detail"]
        except (ValueError, KeyError, TypeError):
            detail = response.text[:500]
        raise RepriseError(f"{response.status_code}: {detail}", response.status_code)


class Patience:
    """Says how long to wait before each new try at a service that is away, and when to give up."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: float | None = None

    def reset(self) -> None:
        self._since = None

    def delay(self, error: Exception, repeatable: bool = True) -> float:
        """Raises unless another try may help."""
        if isinstance(error, RepriseError) and (error.status not in (502, 503, 504) or not repeatable):
            raise error
        self._since = self._since or time.monotonic()
        waited = time.monotonic() - self._since
        hopeless = isinstance(error, httpx.UnsupportedProtocol) or "CERTIFICATE_VERIFY_FAILED" in str(error)
        if hopeless or waited >= self._seconds or not (repeatable or isinstance(error, httpx.ConnectError)):
            raise RepriseError(f"no answer from the service: {error}") from error
        return min(0.1 + waited / 2, 2.0)


def connection(url: str | None, token: str | None, ca_file: str | None) -> Json:
    """Returns the arguments of an httpx client. No answer has a deadline: under load the service queues."""
    token = token or os.environ.get("REPRISE_TOKEN")
    return {
        "base_url": url or os.environ.get("REPRISE_URL") or "http://127.0.0.1:8700",
        "headers": {"Authorization": f"Bearer {token}"} if token else {},
        "timeout": httpx.Timeout(None, connect=30),
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=256),
        "verify": ssl.create_default_context(cafile=ca_file) if ca_file else True,
    }


def tasks(dataset: str, offset: int) -> Call[list[Task]]:
    path = f"/v1/datasets/{quote(dataset, safe='')}/tasks?offset={offset}&limit={PAGE}"
    return Call("GET", path, None, lambda answer: [build(Task, task) for task in answer["tasks"]])


def score(dataset: str | None, samples: Iterable[Sample], policy_version: str | None) -> Call[list[Outcome]]:
    body = {"dataset": dataset, "samples": list(samples), "policy_version": policy_version}
    return Call("POST", "/v1/score", body, lambda answer: [build(Outcome, result) for result in answer["results"]])


def start_rollout(dataset: str | None, chosen: Iterable[TaskChoice], fields: Json) -> Call[Rollout]:
    chosen = list(chosen)
    body = {
        "dataset": dataset,
        "task_ids": [task for task in chosen if not isinstance(task, Mapping)],
        "tasks": [dict(task) for task in chosen if isinstance(task, Mapping)],
        **fields,
        "idempotency_key": fields.get("idempotency_key") or uuid.uuid4().hex,
    }
    return Call("POST", "/v1/rollouts", body, lambda answer: build(Rollout, answer))


def rollout(method: str, rollout_id: str) -> Call[Rollout]:
    return Call(method, f"/v1/rollouts/{quote(rollout_id, safe='')}", None, lambda answer: build(Rollout, answer))


class Stream:
    """A rollout's JSON Lines, across connections."""

    def __init__(self, rollout_id: str, cursor: int, patience: float) -> None:
        self.status = rollout("GET", rollout_id)
        self.patience = Patience(patience)
        self._cursor = cursor
        self._partial = bytearray()

    def reconnect(self) -> str:
        """Drops half a line, and returns the path to go on from."""
        self._partial.clear()
        return f"{self.status.path}/episodes?cursor={self._cursor}"

    def feed(self, chunk: bytes) -> list[RolloutEpisode]:
        self._partial += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        self._cursor += len(lines)
        return [
            build(RolloutEpisode, {**row, "row": row, "sequences": [build(TokenSequence, s) for s in row["sequences"]]})
            for row in map(json.loads, lines)
        ]

    def complete(self, status: Rollout) -> bool:
        """Guards against a proxy that ends a broken stream cleanly."""
        if status.state in ("running", "cancelling") or self._cursor < status.done:
            return False
        if status.state == "failed":
            raise RepriseError(f"rollout {status.id} failed: {status.error}")
        return True


def open_episode(dataset: str | None, task: TaskChoice, seed: int | None) -> Call[tuple[str, Task]]:
    choice = {"task": dict(task)} if isinstance(task, Mapping) else {"task_id": task}
    body = {"dataset": dataset, "seed": seed, **choice}
    return Call("POST", "/v1/episodes", body, lambda answer: (answer["episode_id"], build(Task, answer)), False)


class EpisodeState:
    """What both kinds of episode know. `steps` is the number of the next step."""

    def __init__(self, episode_id: str, task: Task, steps: int) -> None:
        self.id, self.task, self.steps = episode_id, task, steps
        self._path = f"/v1/episodes/{episode_id}"

    def _step(self, **action: Any) -> Call[Observation]:
        def taken(answer: Json) -> Observation:
            self.steps = number + 1
            return build(Observation, answer)

        number = self.steps
        return Call("POST", self._path + "/steps", {"step": number, **action}, taken)

    def _fork(self, n: int) -> Call[list[str]]:
        return Call("POST", self._path + "/fork", {"n": n}, lambda answer: list(answer["episode_ids"]), False)

    def _grade(self, final: bool) -> Call[Outcome]:
        return Call("POST", self._path + "/grade", {"final": final}, lambda answer: build(Outcome, answer))

    def _close(self) -> Call[None]:
        return Call("DELETE", self._path, None, lambda _: None)
