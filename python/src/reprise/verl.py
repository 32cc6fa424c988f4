"""An agent loop and a reward function for verl. It needs the extra `verl`.

verl has no missing reward, and any number would move the group's baseline. So both raise for an episode whose
verdict is "error". verl's trainer then leaves that one trajectory out, and its legacy trainer stops.
"""

from __future__ import annotations

import asyncio
import json
import time
import uuid
from collections.abc import Mapping
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput
from verl.experimental.agent_loop.tool_parser import ToolParser
from verl.tools.schemas import OpenAIFunctionToolSchema

from reprise._api import Json, Outcome, RepriseError, Sample, ToolCall
from reprise._async import AsyncClient
from reprise._chat import Chat
from reprise._play import Limits, Opener, Sampled, play

# verl makes a loop for each episode and calls the reward function for each completion, so a process keeps these.
_openers: dict[tuple[Any, ...], Opener] = {}
_chats: dict[tuple[Any, ...], Chat] = {}


class AgentLoop(AgentLoopBase):  # type: ignore[misc]
    """Plays a served task: the one in the row's `extra_info.task_id`.

    `dataset`, `url`, `token` and `ca_file` come from the loop's entry in `agent_loop_config_path`. The dataset is
    by default the row's `data_source`.
    """

    def __init__(
        self,
        *args: Any,
        dataset: str | None = None,
        url: str | None = None,
        token: str | None = None,
        ca_file: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._dataset, self._connection = dataset, (url, token, ca_file)
        self._format = self.rollout_config.multi_turn.format
        self._parser = ToolParser.get_tool_parser(self._format, self.tokenizer)

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> Any:
        task_id = (row.get("extra_info") or {}).get("task_id")
        if task_id is None:
            raise ValueError("the row has no extra_info.task_id, which names the served task")
        if self._parser.stop_token_ids:
            stop_ids = {*(sampling_params.get("stop_token_ids") or ()), *self._parser.stop_token_ids}
            sampling_params = {**sampling_params, "stop_token_ids": sorted(stop_ids)}
        config, model = self.rollout_config, _Model(self.server_manager, sampling_params)
        context = config.max_model_len or config.prompt_length + config.response_length
        limits = Limits(config.response_length, context, config.multi_turn.max_assistant_turns)
        labels = {
            "group_id": str(row["uid"]) if "uid" in row else None,
            "policy_version": f"step-{int(row['global_steps'])}" if "global_steps" in row else None,
        }
        chat, dataset = self._chat(), self._dataset or row.get("data_source")
        async with _opener(*self._connection).open(dataset, str(task_id), **labels) as episode:
            if (length := len(chat.prompt(episode.task.messages, episode.task.tools))) > config.prompt_length:
                raise ValueError(
                    f"task {task_id}: the prompt has {length} tokens with its tools, "
                    f"and data.max_prompt_length is {config.prompt_length}"
                )
            began = time.monotonic()
            trajectory, outcome = await play(episode, chat, model.generate, limits)
        reward = _reward(outcome)
        return AgentLoopOutput(
            prompt_ids=trajectory.prompt_ids,
            response_ids=trajectory.completion_ids,
            response_mask=trajectory.mask,
            response_logprobs=trajectory.logprobs,
            routed_experts=model.routed_experts,
            reward_score=reward,
            num_turns=2 * trajectory.turns,
            metrics={"generate_sequences": model.seconds, "tool_calls": time.monotonic() - began - model.seconds},
            extra_fields={**model.extra_fields, "episode_id": episode.id, "reward_extra_info": _scores(outcome)},
        )

    def _chat(self) -> Chat:
        options = dict(self.apply_chat_template_kwargs)
        key = (self.tokenizer, self._format, repr(options))
        if key not in _chats:
            parser = None if self._format == "hermes" else self._parse
            _chats[key] = Chat(self.tokenizer, self._parser.stop_token_ids, options, parser)
        return _chats[key]

    async def _parse(self, _: list[int], sampled: list[int], tools: list[Json]) -> tuple[str, list[ToolCall]]:
        # verl's parsers would take a call that the model only thought of.
        end = self.tokenizer.encode("</think>", add_special_tokens=False)
        if len(end) == 1 and end[0] in sampled:
            sampled = sampled[sampled.index(end[0]) :]
        message, calls = await self._parser.extract_tool_calls(sampled, [_schema(tool) for tool in tools])
        return message, [ToolCall(call.name, call.arguments) for call in calls]


class _Model:
    """One episode's requests to verl's servers, and what verl wants back from them."""

    def __init__(self, server: Any, sampling_params: Json) -> None:
        self._server, self._sampling_params = server, sampling_params
        self._request_id = uuid.uuid4().hex  # All turns go to the server that has their prefix in its cache.
        self.seconds = 0.0
        self.extra_fields: Json = {}
        self.routed_experts: Any = None

    async def generate(self, prompt: list[int], room: int) -> Sampled:
        began = time.monotonic()
        output = await self._server.generate(
            request_id=self._request_id,
            prompt_ids=prompt,
            sampling_params={**self._sampling_params, "max_tokens": room},
        )
        self.seconds += time.monotonic() - began
        if output.stop_reason == "aborted":
            raise RuntimeError("the model's server aborted a turn, which must not be graded as the model's own")
        # verl measures staleness from the first turn's weights to the last turn's.
        first = {key: value for key, value in self.extra_fields.items() if key == "min_global_steps"}
        self.extra_fields = {**output.extra_fields, **first}
        self.routed_experts = output.routed_experts
        return Sampled(list(output.token_ids), output.log_probs)


async def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    *,
    dataset: str | None = None,
    url: str | None = None,
    token: str | None = None,
    ca_file: str | None = None,
    **_: Any,
) -> dict[str, float]:
    """The `custom_reward_function`, for single completions. Its keyword arguments come from `reward_kwargs`.

    A row with `extra_info.task_id` is that task of `dataset`, which is by default its `data_source`. Any other is
    graded by its `ground_truth`, as a row of verl's training files is.
    """
    task_id = (extra_info or {}).get("task_id")
    sample: Sample = {"completion": solution_str}
    if task_id is not None:
        sample["task_id"], dataset = str(task_id), dataset or data_source
    else:
        truth = json.loads(json.dumps(ground_truth, default=lambda array: array.tolist()))
        # verl does not pass the prompt on, and grading by the ground truth does not read it.
        prompt = [{"role": "user", "content": "(not given)"}]
        sample["task"] = {"data_source": str(data_source), "prompt": prompt, "reward_model": {"ground_truth": truth}}
    [outcome] = await _opener(url, token, ca_file).client.score(dataset, [sample])
    return _scores(outcome)


def _opener(url: str | None, token: str | None, ca_file: str | None) -> Opener:
    key = (asyncio.get_running_loop(), url, token, ca_file)
    if key not in _openers:
        _openers[key] = Opener(AsyncClient(url, token=token, ca_file=ca_file))
    return _openers[key]


def _reward(outcome: Outcome) -> float:
    if outcome.reward is None:
        raise RepriseError(f"episode {outcome.episode_id} ended in error, and has no reward: {outcome.error}")
    return float(outcome.reward)


def _scores(outcome: Outcome) -> dict[str, float]:
    """verl needs the same keys for each episode of a batch, so a grader's own scores are not among them.

    None is called "acc", since verl's validation would count each error as a 0 of that.
    """
    return {"score": _reward(outcome), "passed": float(outcome.verdict == "pass")}


def _schema(tool: Json) -> Any:
    """Returns what verl's parsers read of a tool: its parameters' types. verl refuses a parameter without one."""
    function = tool["function"]
    properties = function["parameters"].get("properties") or {}
    types = {name: {"type": schema["type"]} for name, schema in properties.items() if "type" in schema}
    parameters = {"type": "object", "properties": types, "required": []}
    return OpenAIFunctionToolSchema(
        type="function", function={"name": function["name"], "description": "", "parameters": parameters}
    )
