"""TRL's own GRPOTrainer, on a model of one layer. Where a test needs certain turns, a script takes `generate`'s place."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
import trl
from conftest import EXAMPLES, Server
from datasets import Dataset
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import GRPOConfig, GRPOTrainer
from trl.generation.vllm_generation import VLLMGeneration

import reprise
from reprise.trl import Environment

ECHO = '<tool_call>{"name": "echo", "arguments": {"text": "a"}}</tool_call>'
CRASH = '<tool_call>{"name": "crash", "arguments": {}}</tool_call>'


def make_trainer(url: str, folder: Path, *others: Any, template: str | None = None, **settings: Any) -> Any:
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    if template:
        tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates" / f"{template}.jinja").read_text()
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes))
    settings = {"per_device_train_batch_size": 4, "num_generations": 4, "max_completion_length": 200, **settings}
    config = GRPOConfig(folder, max_steps=1, use_cpu=True, bf16=False, save_strategy="no", **settings)
    env = Environment("parrot", url)
    return GRPOTrainer(
        model, [env.reward, *others], config, env.dataset(), processing_class=tokenizer, rollout_func=env.rollout
    )


def script(trainer: Any, first_turns: list[str]) -> None:
    """Makes the model start its episodes with these turns, and end them well only after a tool's answer."""
    tokenizer = trainer.processing_class

    def generate(input_ids: torch.Tensor, **_: Any) -> torch.Tensor:
        turns = []
        for text in tokenizer.decode(input_ids):
            is_first = text.count("<|im_start|>assistant") == 1
            turn = first_turns.pop(0) if is_first else "good bye" if "echo: a" in text else "bye"
            turns.append(torch.tensor(tokenizer.encode(turn + tokenizer.eos_token)))
        return torch.cat([input_ids, torch.nn.utils.rnn.pad_sequence(turns, batch_first=True)], dim=1)

    trainer.model.generate = generate


def generate_batch(trainer: Any) -> dict[str, Any]:
    trainer.model.train()
    return trainer._generate_and_score_completions(next(iter(trainer.get_train_dataloader())))


def one(completions: list[Any], **_: Any) -> list[float]:
    return [1.0] * len(completions)


@pytest.mark.parametrize("others", [(), (one,)])
def test_an_error_is_not_trained_on_and_leaves_the_baseline(parrot: Server, tmp_path: Path, others: Any) -> None:
    trainer = make_trainer(parrot.url, tmp_path, *others, scale_rewards="none")
    script(trainer, [CRASH, ECHO, "hi", "hi"])
    batch = generate_batch(trainer)
    learned = (batch["completion_mask"] * batch["tool_mask"]).any(dim=1)
    assert sorted(batch["advantages"][learned].tolist()) == [-0.25, -0.25, 0.5]
    assert batch["advantages"][~learned].tolist() == [0]
    assert trainer._metrics["train"]["reprise/errors"] == [0.25]


def test_mistakes_stop_the_training(parrot: Server, tmp_path: Path) -> None:
    trainer = make_trainer(parrot.url, tmp_path)
    script(trainer, [CRASH] * 4)
    with pytest.raises(reprise.RepriseError, match="(?s)every episode.*ZeroDivisionError"):
        trainer.train()
    trainer.train_dataset = Dataset.from_list([{"prompt": "Talk to me."}])
    with pytest.raises(ValueError, match="names no task"):
        trainer.train()
    assert parrot.open_episodes() == 0


@pytest.mark.parametrize(
    ("template", "turn"),
    [
        ("qwen2_5", ECHO),
        ("qwen3", f"<think>\nNot {CRASH}.\n</think>\n\n{ECHO}"),
        ("qwen3_coder", "<tool_call>\n<function=echo>\n<parameter=text>\na\n</parameter>\n</function>\n</tool_call>"),
    ],
)
def test_templates_with_tools_are_used(parrot: Server, tmp_path: Path, template: str, turn: str) -> None:
    trainer = make_trainer(parrot.url, tmp_path, template=template)
    script(trainer, [turn] * 4)
    batch, tokenizer = generate_batch(trainer), trainer.processing_class
    ids, mask = batch["completion_ids"][0], (batch["completion_mask"] * batch["tool_mask"])[0].bool()
    assert "<tools>" in tokenizer.decode(batch["prompt_ids"][0])
    assert tokenizer.decode(ids[mask]) == f"{turn}<|im_end|>good bye<|im_end|>"
    assert tokenizer.decode(ids[~mask]).startswith("\n<|im_start|>user\n<tool_response>\necho: a\n</tool_response>")


def test_trl_sees_which_episodes_were_cut_off(parrot: Server, tmp_path: Path) -> None:
    trainer = make_trainer(parrot.url, tmp_path, max_completion_length=20, mask_truncated_completions=True)
    script(trainer, ["word " * 50, "bye", "bye", "good bye"])
    batch = generate_batch(trainer)
    assert sorted(batch["completion_mask"].any(dim=1).tolist()) == [False, True, True, True]
    assert trainer._metrics["train"]["completions/max_length"] == [20]


def test_a_vllm_servers_logprobs_line_up_with_the_tokens(parrot: Server, tmp_path: Path) -> None:
    """vLLM needs a GPU. This keeps TRL's code for its server mode, and answers the requests from the model itself."""
    trainer = make_trainer(parrot.url, tmp_path)
    tokenizer = trainer.processing_class

    @torch.no_grad()
    def generate(prompts: list[list[int]], n: int, max_tokens: int, **_: Any) -> dict[str, Any]:
        ids = tokenizer.encode(f"Any old text{tokenizer.eos_token}")[:max_tokens]
        logits = [trainer.model(torch.tensor([prompt + ids])).logits[0, -len(ids) - 1 : -1] for prompt in prompts]
        logprobs = [row.log_softmax(-1).gather(1, torch.tensor(ids)[:, None]).tolist() for row in logits]
        assert n == 1
        return {"prompt_ids": prompts, "completion_ids": [ids] * len(prompts), "logprobs": logprobs}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(VLLMGeneration, "_init_vllm", lambda _: None)
        patch.setattr(VLLMGeneration, "sync_weights", lambda _: None)
        trainer.vllm_generation = VLLMGeneration(trainer.model, trainer.accelerator, tokenizer, mode="server")
        trainer.vllm_generation.vllm_client = SimpleNamespace(generate=generate)
        trainer.use_vllm, trainer._last_loaded_step = True, -1
        trainer.train()
    logged = trainer.state.log_history[-1]
    assert logged["reprise/turns"] > 2
    assert logged["sampling/sampling_logp_difference/max"] < 1e-3


def test_a_group_may_span_two_processes(parrot: Server, tmp_path: Path) -> None:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, __file__, parrot.url, tmp_path], env=environment, check=True, timeout=600)
    logged = json.loads((tmp_path / "logged.json").read_text())
    assert sorted(logged["advantages"]) == [-0.375, -0.375, 0.375, 0.375]
    recorded = parrot.recorded(logged["episode_ids"])
    assert len({recorded[episode_id]["group_id"] for episode_id in logged["episode_ids"]}) == 1


def test_the_reward_function_scores_single_completions(tmp_path: Path) -> None:
    server = Server(tmp_path / "out")
    try:
        subprocess.run(
            [sys.executable, EXAMPLES / "grpo.py"], env={**os.environ, "REPRISE_URL": server.url}, check=True
        )
        with reprise.Client(server.url) as client:
            tasks = client.tasks("one-liners")
    finally:
        server.stop()
    assert (sum(task.episodes for task in tasks), sum(task.errors for task in tasks)) == (24, 0)


def one_of_two_processes(url: str, folder: Path) -> None:
    """The second process's episodes take a turn more than the first's."""
    trainer = make_trainer(url, folder, per_device_train_batch_size=2, scale_rewards="none")
    assert trainer.accelerator.num_processes == 2
    script(trainer, [ECHO if trainer.accelerator.process_index else "bye"] * 2)
    trainer.train()
    if trainer.accelerator.is_main_process:
        logs = {
            "advantages": list(trainer._logs["advantages"]),
            "episode_ids": list(trainer._logs["extra"]["episode_id"]),
        }
        (folder / "logged.json").write_text(json.dumps(logs))


if __name__ == "__main__":
    one_of_two_processes(sys.argv[1], Path(sys.argv[2]))
