"""Episodes of several turns for TRL's GRPOTrainer. It needs the extra `trl`."""

from __future__ import annotations

import copy
import statistics
import uuid
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from accelerate.utils import gather_object
from datasets import Dataset
from trl.chat_template_utils import add_response_schema, parse_response

from reprise._api import Json, Outcome, RepriseError, Task, ToolCall
from reprise._batch import Job, play_batch
from reprise._chat import Chat, Parser
from reprise._play import Limits, Sampled, log
from reprise._sync import Client


class Environment:
    """A served dataset, as the three arguments of a GRPOTrainer:

        env = Environment("support-desk")
        GRPOTrainer(model, train_dataset=env.dataset(), rollout_func=env.rollout, reward_funcs=env.reward)

    The trainer's `max_completion_length` bounds all of an episode after its prompt, and `max_turns` the model's
    turns. `url` and `connection` are the arguments of a `Client`.
    """

    def __init__(
        self, dataset: str, url: str | None = None, *, max_turns: int | None = None, **connection: Any
    ) -> None:
        if max_turns is not None and max_turns < 1:
            raise ValueError(f"max_turns is {max_turns}, and must be at least 1")
        self._dataset, self._max_turns, self._connection = dataset, max_turns, {"url": url, **connection}
        self._chat: tuple[Any, Chat] | None = None

    def dataset(self, tasks: Iterable[Task] | None = None) -> Any:
        """Returns a training set of these tasks, or of all that are served, with the columns prompt and task_id."""
        if tasks is None:
            with Client(**self._connection) as client:
                tasks = client.tasks(self._dataset)
        # TRL shows a rollout function only the prompts, and two tasks may have the same, so each carries its id.
        rows = [
            {"prompt": [{**message, "task_id": task.task_id} for message in task.messages], "task_id": task.task_id}
            for task in tasks
        ]
        return Dataset.from_list(rows)

    def rollout(self, prompts: Sequence[Any], trainer: Any) -> Json:
        """The `rollout_func`: plays an episode for each prompt, with the trainer's own generation."""
        if trainer.tools:
            raise ValueError("the tools come from the service: give GRPOTrainer no tools or environment_factory")
        # TRL has repeated each prompt for its group, and shared the groups out across processes.
        size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
        first = trainer.accelerator.process_index * len(prompts)
        batch_id, version = gather_object([uuid.uuid4().hex[:16]])[0], f"step-{trainer.state.global_step}"
        jobs = [
            Job(self._dataset, _task_id(prompt), f"{batch_id}-{(first + i) // size}", version)
            for i, prompt in enumerate(prompts)
        ]
        limits = _limits(trainer, self._max_turns)
        played = play_batch(
            self._connection, jobs, self._chat_of(trainer), partial(_generate, trainer), limits, gather_object
        )
        trajectories, outcomes = [trajectory for trajectory, _ in played], [outcome for _, outcome in played]
        rewards = _rewards(gather_object(outcomes), size, alone=len(trainer.reward_funcs) == 1)
        return {
            "prompt_ids": [t.prompt_ids for t in trajectories],
            "completion_ids": [t.completion_ids for t in trajectories],
            "logprobs": [t.logprobs for t in trajectories] if trainer.use_vllm else None,
            "env_mask": [[0] * len(t.mask) if outcome.reward is None else t.mask for t, outcome in played],
            "episode_reward": rewards[first : first + len(prompts)],
            "outcome": outcomes,
            "turns": [t.turns for t in trajectories],
            "tool_calls": [t.calls for t in trajectories],
            "truncated": [t.truncated for t in trajectories],
        }

    def reward(self, **columns: Any) -> list[float | None]:
        """The reward function: returns what `rollout` was given for each episode, and logs how they went."""
        if "episode_reward" not in columns:
            raise ValueError("this reward needs rollout_func=env.rollout: for single completions use reprise.Reward")
        columns["errors"] = [outcome.reward is None for outcome in columns["outcome"]]
        for name in ("turns", "tool_calls", "truncated", "errors"):
            columns["log_metric"](f"reprise/{name}", statistics.fmean(columns[name]))
        columns["log_extra"]("episode_id", [outcome.episode_id for outcome in columns["outcome"]])
        return list(columns["episode_reward"])

    def _chat_of(self, trainer: Any) -> Chat:
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        if self._chat is None or self._chat[0] is not tokenizer:
            own = copy.deepcopy(tokenizer)
            own.chat_template = trainer.processing_class.chat_template
            self._chat = tokenizer, Chat(own, trainer.eos_token_ids, trainer.chat_template_kwargs, _parser(own))
        return self._chat[1]


def _task_id(prompt: Any) -> str:
    task_id = prompt[-1].get("task_id") if isinstance(prompt, list) and prompt else None
    if task_id is None:
        raise ValueError(f"the prompt {prompt!r:.80} names no task: make the training set with Environment.dataset()")
    return str(task_id)


def _limits(trainer: Any, max_turns: int | None) -> Limits:
    config = trainer.accelerator.unwrap_model(trainer.model).config.get_text_config()
    contexts = [getattr(config, "max_position_embeddings", None)]
    if trainer.use_vllm:
        contexts.append(trainer.args.vllm_max_model_length)
    context = min(filter(None, contexts), default=2**31)
    return Limits(trainer.max_completion_length or context, context, max_turns)


def _parser(tokenizer: Any) -> Parser | None:
    """Returns TRL's reader of the model's format, if it has one. It sets the tokenizer up for that."""
    if not (getattr(tokenizer, "response_template", None) or getattr(tokenizer, "response_schema", None)):
        try:
            add_response_schema(tokenizer)
        except ValueError:
            return None

    async def parse(prompt: list[int], sampled: list[int], tools: list[Json]) -> tuple[str, list[ToolCall]]:
        message = parse_response(tokenizer, sampled, prefix=prompt, tools=tools or None)
        calls = [call.get("function", call) for call in message.get("tool_calls") or ()]
        return message["content"], [ToolCall(call["name"], call["arguments"]) for call in calls]

    return parse


def _generate(trainer: Any, prompts: list[list[int]], max_tokens: int) -> list[Sampled]:
    """Samples one turn as TRL's own tool loop does, which covers Transformers and both modes of vLLM."""
    if trainer.use_vllm:
        settings, name = trainer.vllm_generation, "max_completion_length"
    else:
        settings, name = trainer.generation_config, "max_new_tokens"
    before = getattr(settings, name)
    setattr(settings, name, max_tokens)
    try:
        ids, logprobs, _ = trainer._generate_single_turn(prompts, None, 1)
    finally:
        setattr(settings, name, before)
    return [Sampled(list(turn), list(logprobs[i]) if logprobs else None) for i, turn in enumerate(ids)]


def _rewards(outcomes: list[Outcome], size: int, alone: bool) -> list[float | None]:
    """Returns the rewards of a whole batch, such that an error does not move its group's baseline.

    TRL leaves an episode out of the baseline if all its rewards are None. Beside another reward function it would
    count None as 0, so there an error gets the mean of its group.
    """
    errors = [outcome for outcome in outcomes if outcome.reward is None]
    if len(errors) == len(outcomes):
        raise RepriseError(f"every episode of the batch ended in error: {errors[0].error}")
    if errors:
        log.warning("%d episodes are left out, such as %s: %s", len(errors), errors[0].episode_id, errors[0].error)
    rewards: list[float | None] = []
    for start in range(0, len(outcomes), size):
        group = [outcome.reward for outcome in outcomes[start : start + size]]
        known = [reward for reward in group if reward is not None]
        filler = statistics.fmean(known) if known and not alone else None
        rewards += [filler if reward is None else reward for reward in group]
    return rewards
