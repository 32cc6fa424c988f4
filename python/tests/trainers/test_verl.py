"""verl's own workers, replay buffer and advantages, on a local Ray and with no GPU.

verl's model servers need a GPU, so a script answers in their place. No weights are trained here.
"""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pytest
import ray
import torch
import transfer_queue as tq
from conftest import MAX_EPISODES, Server
from huggingface_hub import snapshot_download
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from verl import DataProto
from verl.experimental.agent_loop import AgentLoopWorker
from verl.experimental.reward_loop import RewardLoopWorker
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopManagerTQ
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
from verl.utils import hf_tokenizer, tensordict_utils
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn
from verl.workers.rollout.replica import TokenOutput

import reprise

MODEL = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt"])
TOKENIZER = hf_tokenizer(MODEL)
ECHO = '<tool_call>{"name": "echo", "arguments": {"text": "a"}}</tool_call>'
CRASH = '<tool_call>{"name": "crash", "arguments": {}}</tool_call>'


def spell(text: str) -> list[int]:
    """Returns a turn letter by letter, which is not how its text would be encoded."""
    return [i for letter in text for i in TOKENIZER.encode(letter)] + [TOKENIZER.eos_token_id]


def scripted_server(scripts: list[list[str]]) -> Any:
    """Returns a stand-in for LLMServerClient that gives each episode the next script. Ray pickles it by value."""
    unused = [[spell(turn) for turn in script] for script in scripts]

    class Scripted:
        def __init__(self) -> None:
            self.turns: dict[str, Any] = {}

        async def generate(self, request_id: str, *, prompt_ids: list[int], sampling_params: dict[str, Any]) -> Any:
            if request_id not in self.turns:
                self.turns[request_id] = enumerate(unused.pop(0))
            step, ids = next(self.turns[request_id])
            ids, steps = ids[: sampling_params["max_tokens"]], {"min_global_steps": step, "max_global_steps": step}
            return TokenOutput(token_ids=ids, log_probs=[-0.5] * len(ids), stop_reason="completed", extra_fields=steps)

    return Scripted()


def configure(folder: Path, url: str, *overrides: str) -> Any:
    """Returns verl's default configuration with the settings of docs/training.md."""
    loops = folder / "agent_loops.yaml"
    loops.write_text(json.dumps([{"name": "reprise", "_target_": "reprise.verl.AgentLoop", "url": url}]))
    settings = [
        f"actor_rollout_ref.model.path={MODEL}",
        "actor_rollout_ref.rollout.name=vllm",
        f"actor_rollout_ref.rollout.agent.agent_loop_config_path={loops}",
        "actor_rollout_ref.rollout.agent.default_agent_loop=reprise",
        "actor_rollout_ref.rollout.agent.num_workers=1",
        "data.max_prompt_length=512",
        "data.max_response_length=200",
    ]
    with initialize_config_module("verl.trainer.config", version_base=None):
        return compose("ppo_trainer", [*settings, *overrides])


def load_rows(folder: Path, url: str, config: Any) -> dict[str, Any]:
    """Writes the served tasks as a training file, and reads it as verl does."""
    with reprise.Client(url) as client:
        tasks = client.tasks("parrot")
    rows = [{"data_source": "parrot", "prompt": t.messages, "extra_info": {"task_id": t.task_id}} for t in tasks]
    datasets.Dataset.from_list(rows).to_parquet(folder / "train.parquet")
    loaded = RLHFDataset(str(folder / "train.parquet"), TOKENIZER, config.data)
    return {**collate_fn([loaded[0], loaded[1]]), "uid": np.array(["group0", "group1"], dtype=object)}


def generate(config: Any, rows: dict[str, Any], scripts: list[list[str]]) -> Any:
    """Runs the worker of verl's legacy trainer."""

    async def run() -> Any:
        batch = DataProto.from_single_dict(rows).repeat(len(scripts) // 2)
        return await AgentLoopWorker(config, scripted_server(scripts)).generate_sequences(batch)

    return asyncio.run(run())


@pytest.fixture
def cluster(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    # Nothing here needs Ray's API server, which asks the clouds' metadata addresses where it runs.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    ray.init(address="local", num_cpus=8, include_dashboard=False, object_store_memory=2**28)
    yield
    tq.close()
    ray.shutdown()


def test_the_masks_cover_exactly_the_sampled_tokens(parrot: Server, tmp_path: Path) -> None:
    config = configure(tmp_path, parrot.url)
    script, count = [ECHO, "Hello there", "good bye"], 2 * MAX_EPISODES
    output = generate(config, load_rows(tmp_path, parrot.url, config), [script] * count)
    episode_ids = output.non_tensor_batch["episode_id"]
    recorded = parrot.recorded(episode_ids)
    assert len(output) == count
    for row, episode_id, uid in zip(output.batch, episode_ids, output.non_tensor_batch["uid"], strict=True):
        mask, present = row["response_mask"].bool(), row["attention_mask"].bool()
        assert row["responses"][mask].tolist() == [i for turn in script for i in spell(turn)]
        assert torch.equal(row["rollout_log_probs"], -0.5 * mask)
        assert "echo: a" in TOKENIZER.decode(row["responses"][~mask]) and row["rm_scores"].sum() == 1
        [sequence] = recorded[episode_id]["sequences"]
        assert sequence["token_ids"] == row["input_ids"][present].tolist()
        assert sequence["loss_mask"] == torch.cat([0 * row["prompts"], row["response_mask"]])[present].tolist()
        assert recorded[episode_id]["group_id"] == uid
    assert set(output.non_tensor_batch["min_global_steps"]) == {0}
    assert set(output.non_tensor_batch["max_global_steps"]) == {2}
    assert parrot.open_episodes() == 0


def test_verls_limits_hold(parrot: Server, tmp_path: Path) -> None:
    config = configure(tmp_path, parrot.url, "actor_rollout_ref.rollout.multi_turn.max_assistant_turns=2")
    rows = load_rows(tmp_path, parrot.url, config)
    output = generate(config, rows, [["a" * 300], ["hi"] * 3])
    assert sorted(output.batch["response_mask"].sum(1).tolist()) == [6, 200]
    with pytest.raises(ValueError, match="max_prompt_length is 20"):
        generate(configure(tmp_path, parrot.url, "data.max_prompt_length=20"), rows, [["bye"]] * 2)


def test_a_models_own_format_is_read_by_verls_parser(parrot: Server, tmp_path: Path) -> None:
    config = configure(tmp_path, parrot.url, "actor_rollout_ref.rollout.multi_turn.format=qwen3_coder")
    config.actor_rollout_ref.model.custom_chat_template = (
        "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% for c in m.tool_calls or [] %}<function={{ c.function.name }}>{{ c.function.arguments }}{% endfor %}"
        "<|im_end|>{% endfor %}<|im_start|>assistant\n"
    )
    call = "<tool_call>\n<function=echo>\n<parameter=text>\na\n</parameter>\n</function>\n</tool_call>"
    output = generate(config, load_rows(tmp_path, parrot.url, config), [[call, "good bye"]] * 2)
    assert f"{call}<|im_end|><|im_start|>tool\necho: a<|im_end|>" in TOKENIZER.decode(output.batch["responses"][0])


def test_an_error_stops_the_legacy_trainer(parrot: Server, tmp_path: Path) -> None:
    config = configure(tmp_path, parrot.url)
    with pytest.raises(reprise.RepriseError, match="ZeroDivisionError"):
        generate(config, load_rows(tmp_path, parrot.url, config), [[CRASH], ["bye"]])


@pytest.mark.usefixtures("cluster")
def test_an_error_is_left_out_of_its_group(parrot: Server, tmp_path: Path) -> None:
    config = configure(tmp_path, parrot.url, "actor_rollout_ref.rollout.n=3")
    config.transfer_queue.enable = True
    config.transfer_queue.backend.SimpleStorage.num_data_storage_units = 1
    OmegaConf.resolve(config)
    tq.init(config.transfer_queue)
    batch = tensordict_utils.get_tensordict(load_rows(tmp_path, parrot.url, config))[:1]
    tensordict_utils.assign_non_tensor_data(batch, "global_steps", 7)
    tq.kv_put(key="group0", partition_id="train", tag={"is_prompt": True, "status": "pending", "global_steps": 7})
    manager = AgentLoopManagerTQ.create(config, scripted_server([[CRASH], [ECHO, "good bye"], ["bye"]]))
    manager.generate_sequences(batch)

    sampled, _ = ReplayBuffer("sync", config.trainer.v1.sync, None, "drop", {}).sample(7, "train", 1)
    data = tq.kv_batch_get(keys=sampled.keys, partition_id="train")
    rewards, mask = (torch.nested.to_padded_tensor(data[name], 0) for name in ("rm_scores", "response_mask"))
    advantages, _ = compute_grpo_outcome_advantage(rewards, mask, np.zeros(len(mask)), norm_adv_by_std_in_grpo=False)
    assert sorted(advantages[:, 0].tolist()) == [-0.375, 0.375]
    episode_id = next(iter(data["extra_fields"]))["episode_id"]
    line = parrot.recorded([episode_id])[episode_id]
    assert (line["group_id"], line["sequences"][0]["policy_versions"][0]) == ("group0", "step-7")


def test_the_reward_function_runs_in_verls_reward_worker(server: Server, tmp_path: Path) -> None:
    config = configure(
        tmp_path,
        server.url,
        "reward.custom_reward_function.path=pkg://reprise.verl",
        f"+reward.custom_reward_function.reward_kwargs.url='{server.url}'",
    )

    async def score(source: str, completion: str, truth: Any, **extra_info: Any) -> float:
        ids = torch.tensor([TOKENIZER.encode(completion)])
        fields = {"data_source": source, "reward_model": {"ground_truth": truth}, "extra_info": extra_info}
        data = DataProto.from_dict(
            {"responses": ids, "attention_mask": torch.ones_like(ids)}, {k: [v] for k, v in fields.items()}
        )
        return (await RewardLoopWorker(config).compute_score(data))["reward_score"]

    async def run() -> None:
        assert await score("one-liners", " a + b", "", task_id="add") == 1
        assert await score("one-liners", " a - b", "", task_id="add") == 0
        assert await score("math", r"So \boxed{0.5}.", r"\frac{1}{2}") == 1
        assert await score("math", r"So \boxed{3}.", np.array(["1", "2"])) == 0
        tests = json.dumps({"inputs": ["2\n"], "outputs": ["4\n"]})
        assert await score("codecontests", "```python\nprint(2 * int(input()))\n```", tests) == 1
        broken = json.dumps({"test_code": "def check(:", "entry_point": "Solution().f"})
        with pytest.raises(reprise.RepriseError, match="has no reward"):
            await score("code", "```python\nclass Solution:\n    def f(self): pass\n```", broken)

    asyncio.run(run())
