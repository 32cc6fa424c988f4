"""Real GRPO steps on the support desk: python/examples/train_desk.py as it is, with its model and its loss watched."""

import itertools
import runpy
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
import torch
from conftest import EXAMPLES, ROOT, Server
from transformers import AutoModelForCausalLM, GenerationMixin
from trl import GRPOTrainer

from reprise.trl import Environment

Ids = tuple[int, ...]


def watch(patch: pytest.MonkeyPatch, owner: type, name: str) -> list[tuple[tuple[Any, ...], dict[str, Any], Any]]:
    """Returns a list that gains the arguments and the result of each call of a method."""
    calls, original = [], getattr(owner, name)

    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        calls.append((args, kwargs, original(self, *args, **kwargs)))
        return calls[-1][2]

    patch.setattr(owner, name, watched)
    return calls


def sampled_turns(generations: list[Any], end: int) -> list[tuple[Ids, Ids]]:
    """Returns each prompt that `generate` was given, with what it sampled up to the end of the turn."""
    turns = []
    for _, given, output in generations:
        for prompt, present, row in zip(given["input_ids"], given["attention_mask"], output, strict=True):
            ids = row[len(prompt) :].tolist()
            turns.append(
                (tuple(prompt[present.bool()].tolist()), tuple(ids[: ids.index(end) + 1] if end in ids else ids))
            )
    return turns


def trained_sequences(losses: list[Any]) -> list[tuple[Ids, Ids]]:
    """Returns each sequence that the loss was given, without padding, and the mask that the loss applied."""
    sequences = []
    for (_, batch), _, _ in losses:
        ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
        present = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1).bool()
        mask = torch.cat([0 * batch["prompt_mask"], batch["completion_mask"] * batch["tool_mask"]], dim=1)
        sequences += [(tuple(ids[i][row].tolist()), tuple(mask[i][row].tolist())) for i, row in enumerate(present)]
    return sequences


def masked_turns(ids: Ids, mask: Ids) -> list[tuple[Ids, Ids]]:
    """Returns each run of tokens that the mask covers, with all that comes before it."""
    runs = [list(run) for covered, run in itertools.groupby(range(len(ids)), mask.__getitem__) if covered]
    return [(ids[: run[0]], ids[run[0] : run[-1] + 1]) for run in runs]


def test_grpo_trains_on_exactly_the_models_tokens(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    generations = watch(monkeypatch, GenerationMixin, "generate")
    losses = watch(monkeypatch, GRPOTrainer, "_compute_loss")
    rollouts = watch(monkeypatch, Environment, "rollout")
    server = Server(tmp_path / "out", datasets=[ROOT / "examples/environments/support-desk/environment.yaml"])
    try:
        monkeypatch.setenv("REPRISE_URL", server.url)
        monkeypatch.chdir(tmp_path)
        trainer = runpy.run_path(str(EXAMPLES / "train_desk.py"))["trainer"]
        steps = [[outcome.episode_id for outcome in output["outcome"]] for _, _, output in rollouts]
        recorded = server.recorded(list(itertools.chain(*steps)))
        assert server.open_episodes() == 0
    finally:
        server.stop()

    # Each masked run is a turn that `generate` sampled after those very tokens, and no turn is missing.
    trained, budget = trained_sequences(losses), trainer.max_completion_length
    unused = sampled_turns(generations, trainer.processing_class.eos_token_id)
    for ids, mask in trained:
        for before, turn in masked_turns(ids, mask):
            room = mask.index(1) + budget - len(before)
            matches = [(prompt, sampled) for prompt, sampled in unused if (prompt, sampled[:room]) == (before, turn)]
            unused.remove(matches[0])
    assert not unused

    sequences = [sequence for line in recorded.values() for sequence in line["sequences"]]
    assert Counter((tuple(s["token_ids"]), tuple(s["loss_mask"])) for s in sequences) == Counter(trained)
    for step, episode_ids in enumerate(steps):
        assert len({recorded[i]["group_id"] for i in episode_ids}) == 1
        assert {v for i in episode_ids for v in recorded[i]["sequences"][0]["policy_versions"]} == {f"step-{step}"}

    turns = Counter(len(masked_turns(*sequence)) for sequence in trained)
    rewards = [[recorded[i]["reward"] for i in episode_ids] for episode_ids in steps]
    before = AutoModelForCausalLM.from_pretrained(trainer.model.name_or_path, dtype=trainer.model.dtype).state_dict()
    changed = [not torch.equal(weight, before[name]) for name, weight in trainer.model.state_dict().items()]
    print(f"\n{len(trained)} episodes, by their number of turns: {sorted(turns.items())}")
    print(f"tokens: {sum(sum(mask) for _, mask in trained)} in the loss, of {sum(len(ids) for ids, _ in trained)}")
    print(f"calls of tools: {sum(sum(output['tool_calls']) for _, _, output in rollouts)}")
    print(f"rewards by step: {rewards}\nweights: {sum(changed)} of {len(changed)} tensors changed")
    assert len(steps) == 3 and turns[1] < len(trained) / 2
    assert any(len(set(group)) > 1 for group in rewards) and None not in itertools.chain(*rewards)
    assert trainer.args.weight_decay == 0 and any(changed)
