"""Takes a few GRPO steps with TRL, on rewards from the service. A CPU is enough.

pip install trl
reprise serve python/examples/one-liners.jsonl &
python python/examples/grpo.py [MODEL [STEPS]]
"""

import sys
import tempfile

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import reprise


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", steps: str = "3") -> None:
    with reprise.Client() as client:
        rows = [{"prompt": task.instruction, "task_id": task.task_id} for task in client.tasks("one-liners")]
    with tempfile.TemporaryDirectory() as scratch:
        config = GRPOConfig(
            output_dir=scratch,
            max_steps=int(steps),
            per_device_train_batch_size=8,
            num_generations=8,
            max_completion_length=8,
            bf16=False,
            use_cpu=True,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        )
        reward = reprise.Reward("one-liners")
        GRPOTrainer(model=model, reward_funcs=reward, args=config, train_dataset=Dataset.from_list(rows)).train()


main(*sys.argv[1:])
