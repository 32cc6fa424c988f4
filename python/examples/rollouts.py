"""Streams groups of episodes as they finish, with the async client.

reprise serve examples/demo/tasks.jsonl --allow-model-server http://localhost:8000 &
python python/examples/rollouts.py                                    # the reference solutions
python python/examples/rollouts.py openai:MODEL http://localhost:8000/v1
"""

import asyncio
import sys

import reprise


async def main(policy: str = "oracle", base_url: str | None = None) -> None:
    async with reprise.AsyncClient() as client:
        task_ids = [task.task_id for task in await client.tasks("tasks")][:2]
        rollout = await client.start_rollout(
            "tasks", task_ids, policy=policy, base_url=base_url, n=4, policy_version="step-0"
        )
        async for episode in client.stream(rollout.id):
            learned = sum(sum(sequence.loss_mask) for sequence in episode.sequences)
            print(f"{episode.task_id} #{episode.attempt}: reward {episode.reward}, {learned} tokens to learn from")


asyncio.run(main(*sys.argv[1:]))
