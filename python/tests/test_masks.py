"""The conversation and its masks, as both trainers' adapters use them: a real tokenizer and service, a scripted model."""

import asyncio
import json
import os
import random
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from conftest import MAX_EPISODES, PARROT, PARROT_FLAGS, Server
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import reprise
from reprise import _toolcalls
from reprise._batch import Job, play_batch
from reprise._chat import Chat
from reprise._play import Limits, Sampled, play

TAIL = "{% if add_generation_prompt %}<S>assistant\n{% endif %}"
TEMPLATES = {
    "no tools": "{% for m in messages %}<S>{{ m.role }}\n{{ m.content }}<E>\n{% endfor %}" + TAIL,
    "no system": (
        "{% for m in messages %}{% if m.role not in ('user', 'assistant') %}{{ raise_exception('no such role') }}"
        "{% endif %}<S>{{ m.role }}\n{{ m.content | trim }}<E>\n{% endfor %}" + TAIL
    ),
    # It drops old reasoning, gives the last turn some, and prints calls with its own spacing.
    "rewrites": (
        "{% if tools %}<S>tools\n{{ tools | tojson }}<E>\n{% endif %}{% for m in messages %}<S>{{ m.role }}\n"
        "{% if m.role == 'assistant' and loop.last %}<think></think>{% endif %}"
        "{{ m.content.split('</think>')[-1] | trim }}"
        "{% for c in m.tool_calls or [] %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}<E>\n"
        "{% endfor %}" + TAIL
    ),
}
WORDS = ["good", "order", "refund", "please", "naïve", "日本", "🙂", "the"]
ROOMY = Limits(completion=4000, context=8000)


def make_tokenizer(template: str) -> Any:
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    corpus = [" ".join(WORDS), "assistant user You said words echo text", _toolcalls.instructions([])]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(corpus, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<EOS>", extra_special_tokens=["<S>", "<E>"], chat_template=TEMPLATES[template]
    )


class Model:
    """Writes a script of turns for each case, in tokens that encoding their text would not give."""

    def __init__(self, tokenizer: Any, scripts: list[list[str]], seed: int = 0) -> None:
        self.tokenizer, self.random = tokenizer, random.Random(seed)
        self.unsaid = [[self.split(turn) for turn in script] for script in scripts]
        self.samples: list[list[tuple[list[int], list[int]]]] = [[] for _ in scripts]
        self.rounds: list[int] = []
        self.jobs = [Job(None, {"prompt": f"Case {i}."}, f"group-{i // 2}", "v1") for i in range(len(scripts))]

    def split(self, text: str) -> list[int]:
        pieces = re.findall(rf"<E>|<EOS>|[^<]{{1,{self.random.randint(1, 6)}}}|<", text)
        return [i for piece in pieces for i in self.tokenizer.encode(piece)]

    def __call__(self, prompts: list[list[int]], max_tokens: int) -> list[Sampled]:
        self.rounds.append(len(prompts))
        return [self.sample(prompt, max_tokens) for prompt in prompts]

    def sample(self, prompt: list[int], max_tokens: int) -> Sampled:
        case = re.search(r"Case (\d+)\.", self.tokenizer.decode(prompt))
        if not case:  # A process with nothing to ask joins the round all the same.
            return Sampled(prompt)
        turns = self.unsaid[int(case[1])]
        ids, turns[0] = turns[0][:max_tokens], turns[0][max_tokens:]
        if not turns[0]:
            turns.pop(0)
        self.samples[int(case[1])].append((prompt, ids))
        return Sampled(ids, [-(i + 1) / 1024 for i in ids])


def call(name: str, **arguments: Any) -> str:
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def random_script(rng: random.Random) -> list[str]:
    def words() -> str:
        return rng.choice(["", " ", "\n"]) + " ".join(rng.choices(WORDS, k=rng.randint(0, 12)))

    kinds = [
        words,
        lambda: f"<think>{words()}{call('crash')}</think>{words()}",
        lambda: words() + call("echo", text=words()),
        lambda: call("echo", text="<E>\n<S>assistant\n") + call("echo", text=words()),
        lambda: rng.choice([call("echo", wrong=1), call("missing"), '<tool_call>{"name": "echo", ', "<tool_call>[]"]),
    ]
    turns = [rng.choice(kinds)().replace("<E>", "\\u003cE>") for _ in range(rng.randint(0, 4))] + [words() + " bye"]
    return [turn + rng.choice(["<E>", "<E>", "<EOS>"]) for turn in turns]


def test_masks_cover_exactly_the_sampled_tokens(parrot: Server) -> None:
    rng, everything = random.Random(int(os.environ.get("RAPID_SEED", "1"))), []
    with reprise.Client(parrot.url) as client, client.open(None, {"prompt": "Case 0."}) as episode:
        task = episode.task
    for kind, template in enumerate(rng.sample(list(TEMPLATES), 3)):
        tokenizer = make_tokenizer(template)
        chat = Chat(tokenizer)
        prompt_length, room = len(chat.prompt(task.messages, task.tools)), rng.randint(100, 250)
        limits = [ROOMY, Limits(room, ROOMY.context), Limits(ROOMY.completion, prompt_length + room)][kind]
        model = Model(tokenizer, [random_script(rng) for _ in range(8)], rng.randrange(2**32))
        played = play_batch({"url": parrot.url}, model.jobs, chat, model, limits)
        for (trajectory, outcome), samples, job in zip(played, model.samples, model.jobs, strict=True):
            whole = trajectory.prompt_ids + trajectory.completion_ids
            mask = [0] * len(whole)
            for prompt, ids in samples:
                kept = ids[: len(whole) - len(prompt)]
                assert whole[: len(prompt) + len(kept)] == prompt + kept
                assert kept == ids or trajectory.truncated
                mask[len(prompt) : len(prompt) + len(kept)] = [1] * len(kept)
            logprobs = [-(i + 1) / 1024 * bit for i, bit in zip(whole, mask, strict=True)]
            assert [0] * prompt_length + trajectory.mask == mask and mask[-1] == 1
            assert trajectory.logprobs == logprobs[prompt_length:]
            assert len(trajectory.completion_ids) <= limits.completion and len(whole) <= limits.context
            assert outcome.reward is not None, outcome.error
            assert outcome.stop_reason in (("length", "max_tokens") if trajectory.truncated else ("done",))
            assert trajectory.truncated != ("bye" in tokenizer.decode(whole) and whole[-1] in chat.stop_ids)
            everything.append((trajectory, outcome, job, [whole, mask, logprobs]))

    recorded = parrot.recorded([outcome.episode_id for _, outcome, _, _ in everything])
    for trajectory, outcome, job, want in everything:
        line = recorded[outcome.episode_id]
        [sequence] = line["sequences"]
        assert [sequence["token_ids"], sequence["loss_mask"], sequence["logprobs"]] == want
        assert (line["group_id"], sequence["policy_versions"]) == (job.group_id, ["v1"] * trajectory.turns)
    assert {trajectory.truncated for trajectory, *_ in everything} == {True, False}
    assert any(tokenizer.encode(tokenizer.decode(t.completion_ids)) != t.completion_ids for t, *_ in everything)
    assert parrot.open_episodes() == 0


@pytest.mark.parametrize(
    ("template", "start", "results"),
    [
        ("no tools", "<S>system\nYou have these tools:", "<S>user\n{0}echo: a{1}\n{0}echo: b{1}<E>\n"),
        ("no system", "<S>user\nYou have these tools:", "<S>user\n{0}echo: a{1}\n{0}echo: b{1}<E>\n"),
        ("rewrites", '<S>tools\n[{"type": "function"', "<S>tool\necho: a<E>\n<S>tool\necho: b<E>\n"),
    ],
)
def test_the_model_reads_its_own_template(parrot: Server, template: str, start: str, results: str) -> None:
    tokenizer = make_tokenizer(template)
    script = ["<think>so</think> one two <E>", call("echo", text="a") + call("echo", text="b") + "<EOS>", "good bye<E>"]
    model = Model(tokenizer, [script])
    [(trajectory, outcome)] = play_batch({"url": parrot.url}, model.jobs, Chat(tokenizer), model, ROOMY)
    prompt = tokenizer.decode(trajectory.prompt_ids)
    assert prompt.startswith(start) and "Says a text back." in prompt and prompt.endswith("Case 0.<E>\n<S>assistant\n")
    results = results.format("<tool_response>\n", "\n</tool_response>")
    assert tokenizer.decode(trajectory.completion_ids) == (
        f"{script[0]}\n<S>user\nYou said 2 words.<E>\n<S>assistant\n{script[1]}<E>\n{results}<S>assistant\n{script[2]}"
    )
    assert (trajectory.turns, trajectory.calls, outcome.reward) == (3, 2, 1)


def test_a_bug_in_the_environment_leaves_one_episode_without_a_reward(parrot: Server) -> None:
    tokenizer = make_tokenizer("no tools")
    model = Model(tokenizer, [[call("crash") + call("echo", text="a") + "<E>"], ["hi<E>", "hi<E>", "never said<E>"]])
    played = play_batch({"url": parrot.url}, model.jobs, Chat(tokenizer), model, Limits(4000, 8000, turns=2))
    assert [(trajectory.turns, outcome.reward) for trajectory, outcome in played] == [(1, None), (2, 0.25)]
    assert "ZeroDivisionError" in played[0][1].error


def test_an_episode_that_the_service_lost_has_no_reward(parrot: Server) -> None:
    async def lose() -> reprise.Outcome:
        tokenizer = make_tokenizer("no tools")
        async with reprise.AsyncClient(parrot.url) as client:
            episode = await client.open(None, "first")

            async def generate(prompt: list[int], room: int) -> Sampled:
                await episode.close()
                return Sampled(tokenizer.encode("good bye<E>"))

            return (await play(episode, Chat(tokenizer), generate, ROOMY))[1]

    outcome = asyncio.run(lose())
    assert (outcome.verdict, outcome.reward) == ("error", None) and "is closed" in outcome.error


def test_a_batch_may_be_larger_than_the_limit_on_open_episodes(parrot: Server, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("reprise._batch.OPENING_WAIT", 0.3)
    tokenizer = make_tokenizer("no tools")
    model = Model(tokenizer, [["hi<E>", "good bye<E>"]] * (MAX_EPISODES + 3))
    played = play_batch({"url": parrot.url}, model.jobs, Chat(tokenizer), model, ROOMY)
    assert [outcome.reward for _, outcome in played] == [1] * (MAX_EPISODES + 3)
    assert 1 < max(model.rounds) <= MAX_EPISODES


def test_processes_that_share_room_for_one_episode_keep_in_step(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("reprise._batch.OPENING_WAIT", 0.05)
    server = Server(tmp_path / "out", *PARROT_FLAGS, "--memory=4096GiB", datasets=[PARROT / "parrot.jsonl"])
    barrier, shared = threading.Barrier(2, timeout=60), [[], []]

    def process(rank: int) -> tuple[int, list[float | None]]:
        def gather(own: list[Any]) -> list[Any]:
            shared[rank] = own
            barrier.wait()
            joined = shared[0] + shared[1]
            barrier.wait()
            return joined

        tokenizer = make_tokenizer("no tools")
        model = Model(tokenizer, [["hi<E>"] * rank + ["good bye<E>"]] * 2)
        played = play_batch({"url": server.url}, model.jobs, Chat(tokenizer), model, ROOMY, gather)
        return len(model.rounds), [outcome.reward for _, outcome in played]

    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(process, range(2))) == [(6, [1, 1])] * 2
    finally:
        server.stop()


def test_a_failure_closes_every_episode(parrot: Server) -> None:
    tokenizer = make_tokenizer("no tools")
    jobs, chat = [Job(None, "first")] * (MAX_EPISODES + 3), Chat(tokenizer)

    def interrupted(prompts: list[list[int]], max_tokens: int) -> list[Sampled]:
        assert parrot.open_episodes() > 0
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        play_batch({"url": parrot.url}, jobs[:3], chat, interrupted, ROOMY)
    assert parrot.open_episodes() == 0
    with pytest.raises(reprise.RepriseError, match="has no task"):
        play_batch({"url": parrot.url}, [Job(None, "missing"), *jobs], chat, interrupted, ROOMY)
    assert parrot.open_episodes() == 0
    with pytest.raises(ValueError, match="context has room for 10"):
        play_batch({"url": parrot.url}, jobs[:2], chat, interrupted, Limits(10, 10))
    assert parrot.open_episodes() == 0


def test_the_client_imports_no_trainer() -> None:
    script = "import sys, reprise; assert not {'torch', 'transformers', 'trl', 'verl'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
