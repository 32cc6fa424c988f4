"""The service's requests and answers, without any I/O. Both clients are built on it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import os
import ssl
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypedDict, TypeVar
from urllib.parse import quote, urlencode

import httpx

T = TypeVar("T")
Json = dict[str, Any]
Verdict = Literal["pass", "fail", "error"]
TaskChoice = str | int | Mapping[str, Any]
"""The id of a served task, or a dataset's row."""

PAGE = 1000
NULL_IS_EMPTY = ("scores", "metadata")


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
    """A task, as it is listed or opened. An interactive one takes calls of tools, any other only replies."""

    task_id: str
    instruction: str
    interactive: bool
    messages: list[dict[str, str]] = field(default_factory=list, hash=False)
    """The task as a chat, which ends with the user's question. `instruction` is the same as one text."""
    tools: list[Json] = field(default_factory=list, hash=False)
    """What an open episode may `call`, each with its `name`, `description` and `parameters`."""
    user: bool = False
    """Whether a simulated user answers an open episode's replies."""
    metadata: Json = field(default_factory=dict, hash=False)
    """This and the fields below come only from `tasks`. They are for the trainer, not for the model."""
    episodes: int = 0
    errors: int = 0
    pass_rate: float | None = None
    """Like `mean_reward`, None until an episode of the task has been graded."""
    mean_reward: float | None = None


@dataclass(frozen=True)
class ToolCall:
    """A model's call. `arguments` may be its raw text: if that is malformed, the observation says so."""

    name: str
    arguments: Mapping[str, Any] | str


@dataclass(frozen=True)
class Tokens:
    """What a model was given and what it sampled in one turn. A `finish_reason` of "length" ends the episode."""

    prompt_token_ids: Sequence[int]
    completion_token_ids: Sequence[int]
    logprobs: Sequence[float | None] | None = None
    finish_reason: str | None = None

    def fields(self) -> Json:
        """Returns the fields of a step. JSON has no NaN or infinity, so one such logprob leaves all of them out."""
        logprobs = [float(p) for p in self.logprobs or () if p is not None and math.isfinite(p)]
        return {
            "prompt_token_ids": list(self.prompt_token_ids),
            "completion_token_ids": list(self.completion_token_ids),
            "logprobs": logprobs if logprobs and len(logprobs) == len(self.logprobs or ()) else None,
            "finish_reason": self.finish_reason,
        }


@dataclass(frozen=True)
class Outcome:
    """How an episode was graded. `reward` is None if the verdict is "error", never the policy's fault."""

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
    content: str = ""
    """The text for the model to read: a tool's result or, after a reply that is not `done`, the user's message."""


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
    group_size: int
    attempt: int
    policy_version: str
    completion: str
    sequences: list[TokenSequence]
    row: Json = field(repr=False)


def build(kind: type[T], data: Mapping[str, Any]) -> T:
    """Makes a dataclass of the fields that it knows, since a newer service may send more."""
    names = {f.name for f in dataclasses.fields(kind)}  # type: ignore[arg-type]
    known = {name: value for name, value in data.items() if name in names}
    return kind(**{name: value for name, value in known.items() if value is not None or name not in NULL_IS_EMPTY})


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


class _TokenFile:
    """Gives each request the token that a file holds, or its last one while the file is being replaced."""

    MAX_BYTES = 16 << 10

    def __init__(self, path: str) -> None:
        self._path = path
        self._token = self._read()

    def __call__(self, request: httpx.Request) -> httpx.Request:
        with contextlib.suppress(RepriseError):
            self._token = self._read()
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _read(self) -> str:
        try:
            with open(self._path, "rb") as file:
                data = file.read(self.MAX_BYTES + 1)
        except OSError as error:
            raise RepriseError(f"REPRISE_TOKEN_FROM_FILE: {error.strerror}") from None
        words = data.decode("utf-8-sig", "replace").split()
        if len(data) > self.MAX_BYTES or len(words) != 1 or not (words[0].isascii() and words[0].isprintable()):
            raise RepriseError(f"REPRISE_TOKEN_FROM_FILE: {self._path} must hold one token, and nothing else")
        return words[0]


def connection(url: str | None, token: str | None, ca_file: str | None) -> Json:
    """Returns the arguments of an httpx client. No answer has a deadline: under load the service queues."""
    token_file = None if token else os.environ.get("REPRISE_TOKEN_FROM_FILE")
    token = None if token_file else token or os.environ.get("REPRISE_TOKEN")
    return {
        "auth": _TokenFile(token_file) if token_file else None,
        "base_url": url or os.environ.get("REPRISE_URL") or "http://127.0.0.1:8700",
        "headers": {"Authorization": f"Bearer {token}"} if token else {},
        "timeout": httpx.Timeout(None, connect=30),
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=256),
        "verify": ssl.create_default_context(cafile=ca_file) if ca_file else True,
    }


def tasks(dataset: str, offset: int, policy_version: str | None) -> Call[list[Task]]:
    query = {"offset": offset, "limit": PAGE} | ({} if policy_version is None else {"policy_version": policy_version})
    path = f"/v1/datasets/{quote(dataset, safe='')}/tasks?{urlencode(query)}"
    return Call("GET", path, None, lambda answer: [build(Task, task) for task in answer["tasks"]])


def add_tasks(dataset: str, rows: Iterable[Mapping[str, Any]]) -> Call[list[str]]:
    path = f"/v1/datasets/{quote(dataset, safe='')}/tasks"
    return Call("POST", path, {"tasks": [dict(row) for row in rows]}, lambda answer: list(answer["task_ids"]))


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


class Groups:
    """Collects a stream's episodes until their group is whole."""

    def __init__(self) -> None:
        self._partial: dict[str, list[RolloutEpisode]] = {}

    def add(self, episode: RolloutEpisode) -> list[RolloutEpisode] | None:
        """Returns the group that this episode completes, in the order of its attempts."""
        group = self._partial.setdefault(episode.group_id, [])
        group.append(episode)
        if len(group) < episode.group_size:
            return None
        return sorted(self._partial.pop(episode.group_id), key=lambda member: member.attempt)


def open_episode(dataset: str | None, task: TaskChoice, **fields: Any) -> Call[tuple[str, Task]]:
    choice = {"task": dict(task)} if isinstance(task, Mapping) else {"task_id": task}
    body = {"dataset": dataset, **fields, **choice}
    return Call("POST", "/v1/episodes", body, lambda answer: (answer["episode_id"], build(Task, answer)), False)


class EpisodeState:
    """What both kinds of episode know. `steps` is the number of the next step."""

    def __init__(self, episode_id: str, task: Task, steps: int) -> None:
        self.id, self.task, self.steps = episode_id, task, steps
        self._path = f"/v1/episodes/{episode_id}"

    def _step(self, tokens: Tokens | None = None, **action: Any) -> Call[Observation]:
        def taken(answer: Json) -> Observation:
            self.steps = number + 1
            return build(Observation, answer)

        number = self.steps
        body = {"step": number, **action, **(tokens.fields() if tokens else {})}
        return Call("POST", self._path + "/steps", body, taken)

    def _turn(self, message: str, calls: Sequence[ToolCall], tokens: Tokens | None) -> Iterator[Call[Observation]]:
        """Yields a turn's steps. Each is numbered as it is drawn, so the one before must have been answered."""
        if not calls:
            yield self._step(tokens, completion=message)
        for i, call in enumerate(calls):
            arguments = call.arguments if isinstance(call.arguments, str) else dict(call.arguments)
            if i == 0:
                yield self._step(tokens, tool=call.name, arguments=arguments, message=message or None)
            else:
                yield self._step(tool=call.name, arguments=arguments, same_turn=True)

    def _fork(self, n: int) -> Call[list[str]]:
        return Call("POST", self._path + "/fork", {"n": n}, lambda answer: list(answer["episode_ids"]), False)

    def _grade(self, final: bool, stop_reason: str | None) -> Call[Outcome]:
        body = {"final": final, "stop_reason": stop_reason} if stop_reason else {"final": final}
        return Call("POST", self._path + "/grade", body, lambda answer: build(Outcome, answer))

    def _close(self) -> Call[None]:
        return Call("DELETE", self._path, None, lambda _: None)
