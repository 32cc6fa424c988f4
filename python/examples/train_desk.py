"""Takes GRPO steps on episodes of several turns, with tools and a simulated user. A CPU is enough.

pip install './python[trl]'
reprise serve examples/environments/support-desk/environment.yaml &
python python/examples/train_desk.py
"""

from trl import GRPOConfig, GRPOTrainer

from reprise.trl import Environment

env = Environment("support-desk")
config = GRPOConfig("runs/desk-model", max_steps=3, max_completion_length=192, temperature=0.7, bf16=False)
trainer = GRPOTrainer(
    model="HuggingFaceTB/SmolLM2-135M-Instruct",
    args=config,
    train_dataset=env.dataset(),
    rollout_func=env.rollout,
    reward_funcs=env.reward,
)
trainer.train()
