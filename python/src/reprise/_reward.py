"""A reward function for TRL's GRPOTrainer."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from reprise._api import RepriseError, Sample
from reprise._sync import Client

Completion = str | Sequence[Mapping[str, Any]]


class Reward:
    """Scores a batch of completions: `GRPOTrainer(reward_funcs=Reward("humaneval"), ...)`.

    The training set needs a column `task_id`, or a column `task` of whole rows. An episode that ends
    in error gets None, which TRL takes for a missing reward; if all of a batch do, this raises.
    """

    def __init__(self, dataset: str | None = None, url: str | None = None, **connection: Any) -> None:
        self.__name__ = "reprise"  # TRL's name for the reward in its logs.
        self._dataset, self._connection = dataset, {"url": url, **connection}

    def __call__(self, completions: Sequence[Completion], **columns: Any) -> list[float | None]:
        samples: list[Sample]
        if "task_id" in columns:
            pairs = zip(columns["task_id"], completions, strict=True)
            samples = [{"task_id": task_id, "completion": _text(completion)} for task_id, completion in pairs]
        elif "task" in columns:
            pairs = zip(columns["task"], completions, strict=True)
            samples = [{"task": task, "completion": _text(completion)} for task, completion in pairs]
        else:
            raise ValueError(f"the training set needs a column task_id or task, and has {sorted(columns)}")
        step = getattr(columns.get("trainer_state"), "global_step", None)
        # A connection for each batch leaves nothing here that cannot be pickled.
        with Client(**self._connection) as client:
            outcomes = client.score(self._dataset, samples, None if step is None else f"step-{step}")
        errors = [outcome.error for outcome in outcomes if outcome.reward is None]
        if errors and len(errors) == len(outcomes):
            raise RepriseError(f"every episode of the batch ended in error: {errors[0]}")
        if errors:
            logging.getLogger("reprise").warning("%d episodes have no reward: %s", len(errors), errors[0])
        return [outcome.reward for outcome in outcomes]


def _text(completion: Completion) -> str:
    if isinstance(completion, str):
        return completion
    replies = [message.get("content") or "" for message in completion if message.get("role") == "assistant"]
    return str(replies[-1]) if replies else ""
