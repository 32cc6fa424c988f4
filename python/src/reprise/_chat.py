"""Turns an environment's messages into tokens with a model's chat template, and the model's tokens into actions."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from reprise import _toolcalls
from reprise._api import Json, ToolCall

Parser = Callable[[list[int], list[int], list[Json]], Awaitable[tuple[str, list[ToolCall]]]]
"""A trainer's reader of a model's own format: (prompt ids, sampled ids, tool schemas) to (message, calls)."""

# MARK stands for what the model wrote, in the conversations that are rendered only to be cut up.
MARK = "Zq7markW3"
PROBE = {"name": "probe_Zq7", "description": "Probes.", "parameters": {"type": "object", "properties": {}}}
QUESTION = {"role": "user", "content": "Hello."}


class Chat:
    """A Hugging Face tokenizer's chat template, used so that a conversation's tokens only ever grow.

    Many templates rewrite the past: they drop old reasoning, trim replies, or print calls in their own way. So
    the real conversation is rendered only once, for the prompt. To get the tokens that follow a model's turn, a
    stand-in for the turn is rendered with the new messages, and all up to the stand-in's end is cut off.

    Tools go through the template if it prints them, and if the calls that it prints can be read: they are in the
    Hermes format, or there is a `parser`. Otherwise the system prompt offers them in the Hermes format, and their
    results come back as a user's message.
    """

    def __init__(
        self,
        tokenizer: Any,
        stop_ids: Iterable[int] = (),
        options: Mapping[str, Any] | None = None,
        parser: Parser | None = None,
    ) -> None:
        if not tokenizer.chat_template:
            raise ValueError(f"the tokenizer of {tokenizer.name_or_path} has no chat template: set its chat_template")
        self._tokenizer, self._options = tokenizer, dict(options or {})
        self._special = {i: token.content for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        self.stop_ids = {*stop_ids, tokenizer.eos_token_id} - {None}
        between = self._after_reply(MARK).partition(MARK)[0]
        self._before_user = len(self._encode(between))
        self.stop_ids |= self._special.keys() & self._encode(between.lstrip())[:1]
        self._has_system = MARK in self._try([{"role": "system", "content": MARK}, QUESTION])
        printed = self._try(_with_calls(["probe_Zq7"], ["Yes."]))
        is_hermes = ToolCall("probe_Zq7", json.dumps({"text": MARK})) in _toolcalls.parse(printed)[1]
        self._parser = None if is_hermes else parser
        self.has_native_tools = (is_hermes or parser is not None) and self._prints_tools()

    def prompt(self, messages: Sequence[Json], tools: Sequence[Json]) -> list[int]:
        """Returns the tokens before the model's first turn."""
        messages = list(messages)
        if tools and not self.has_native_tools:
            own = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
            messages.insert(0, {"role": "system", "content": "\n\n".join([*own, _toolcalls.instructions(tools)])})
        if messages[0]["role"] == "system" and not self._has_system:
            system, first, *rest = messages
            messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        return self._encode(self._render(messages, tools if self.has_native_tools else ()))

    async def read(self, prompt: list[int], sampled: list[int], tools: Sequence[Json]) -> tuple[str, list[ToolCall]]:
        """Returns a turn's message and calls. Reasoning is no part of either."""
        if self._parser and (self.has_native_tools or not tools):
            message, calls = await self._parser(prompt, sampled, _schemas(tools))
            calls = [_toolcalls.sendable(call.name, call.arguments) for call in calls]
        else:
            message, calls = self._decode(sampled[:-1] if sampled[-1] in self.stop_ids else sampled), []
        if "</think>" in message:
            message = message.partition("</think>")[2].lstrip("\n")
        if tools and not (self._parser and self.has_native_tools):
            message, calls = _toolcalls.parse(message)
        return self._without_special(message), calls if tools else []

    def text(self, sampled: list[int]) -> str:
        """Returns all that the model wrote, for a turn that was cut off."""
        return self._without_special(self._decode(sampled))

    def follow(self, last_id: int, calls: Sequence[ToolCall], contents: Sequence[str]) -> list[int]:
        """Returns the tokens between a turn that ended with `last_id` and the model's next.

        `contents` are the results of the turn's calls or, if it had none, the user's one message.
        """
        if calls and self.has_native_tools:
            ids = self._encode(self._after_calls([call.name for call in calls], contents))
            head = ids[:1]
        else:
            ids = self._encode(self._after_reply(_toolcalls.results(contents) if calls else contents[0]))
            head = ids[: self._before_user]
        # These begin with the template's end of a turn, which the model has usually written itself.
        return ids[head.index(last_id) + 1 :] if last_id in self.stop_ids and last_id in head else ids

    def _after_reply(self, content: str) -> str:
        rendered = self._render(
            [QUESTION, {"role": "assistant", "content": MARK}, {"role": "user", "content": content}]
        )
        if MARK not in rendered:
            raise ValueError(
                "the chat template leaves out the model's earlier replies, so it cannot take further turns"
            )
        return rendered.partition(MARK)[2]

    def _after_calls(self, names: Sequence[str], contents: Sequence[str]) -> str:
        # Some templates refuse several calls in a turn, and a model may make them all the same.
        rendered = self._try(_with_calls(names, contents)) or self._render(_with_calls(names[:1], contents))
        rest = rendered.partition(MARK)[2]
        ends = [at for stop_id in self.stop_ids if (at := rest.find(self._decode([stop_id]))) >= 0]
        return rest[min(ends) :] if ends else ""

    def _prints_tools(self) -> bool:
        """Says whether tools reach the prompt, and a result comes after a token that the model stops at."""
        return (
            "probe_Zq7" in self._try([QUESTION], [PROBE])
            and MARK in self._try(_with_calls(["probe_Zq7"], ["Yes."]))
            and "result_Zq7" in self._after_calls(["probe_Zq7"], ["result_Zq7"])
        )

    def _render(self, messages: Sequence[Json], tools: Sequence[Json] = ()) -> str:
        options = {**self._options, "tokenize": False, "add_generation_prompt": True}
        return str(self._tokenizer.apply_chat_template(list(messages), tools=_schemas(tools) or None, **options))

    def _try(self, messages: Sequence[Json], tools: Sequence[Json] = ()) -> str:
        """Renders a conversation, or returns "" if the template refuses it."""
        try:
            return self._render(messages, tools)
        except Exception:  # noqa: BLE001 - A template is a program, and may raise anything.
            return ""

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def _without_special(self, text: str) -> str:
        for token in self._special.values():
            text = text.replace(token, "")
        return text


def _schemas(tools: Sequence[Json]) -> list[Json]:
    return [{"type": "function", "function": tool} for tool in tools]


def _with_calls(names: Sequence[str], contents: Sequence[str]) -> list[Json]:
    """Returns a conversation in which the last call ends with MARK. Mistral's templates want ids of nine characters."""
    calls: list[Json] = [
        {"id": f"call{i:05}", "type": "function", "function": {"name": name, "arguments": {}}}
        for i, name in enumerate(names)
    ]
    calls[-1]["function"]["arguments"] = {"text": MARK}
    results = [
        {"role": "tool", "name": names[min(i, len(names) - 1)], "tool_call_id": f"call{i:05}", "content": content}
        for i, content in enumerate(contents)
    ]
    return [QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}, *results]
