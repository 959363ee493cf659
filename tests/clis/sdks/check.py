#!/usr/bin/env python3
"""Calls iop with the vendors' own SDKs, unmodified, and fails on the first wrong result.

    IOP_URL=... IOP_TOKEN=... check.py TARGET CHECK...

Each CHECK is a method of the classes below, and is run with both SDKs. The model behind TARGET is one of
the mocks, which answers `reply:<prompt>`.
"""
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import anthropic
import openai

URL, TOKEN, TARGET = os.environ["IOP_URL"], os.environ["IOP_TOKEN"], sys.argv[1]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CALL = '[[call weather {"city":"Seoul"}]]'


def turns(*texts: str) -> list[Any]:
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def history_of(sdk: str) -> list[Any]:
    """Its order is checked in the mock's log."""
    return turns(*(f"{sdk}-message-{n}" for n in range(1, 6)))


def same(got: object, expected: object) -> None:
    assert got == expected, f"got {got!r}, expected {expected!r}"


def raises(kind: type[Exception], call: Callable[[], object]) -> Any:
    try:
        result = call()
    except kind as error:
        return error
    raise AssertionError(f"got {result!r}, expected {kind.__name__}")


class OpenAi:
    # This makes the SDK hold each reply against its own types.
    client = openai.OpenAI(base_url=f"{URL}/v1", api_key=TOKEN, _strict_response_validation=True)
    chat = client.chat.completions

    def models(self) -> None:
        assert self.client.models.retrieve(TARGET).id in [model.id for model in self.client.models.list()]

    def plain(self) -> None:
        reply = self.chat.create(model=TARGET, messages=turns("hello"))
        same((reply.choices[0].message.content, reply.choices[0].finish_reason), ("reply:hello", "stop"))
        assert reply.usage and reply.usage.prompt_tokens and reply.usage.completion_tokens

    def streamed(self) -> None:
        with self.chat.stream(model=TARGET, messages=turns("안녕"), stream_options={"include_usage": True}) as stream:
            same("".join(event.delta for event in stream if event.type == "content.delta"), "reply:안녕")
            reply = stream.get_final_completion()
        assert reply.choices[0].finish_reason == "stop" and reply.usage and reply.usage.completion_tokens

    def history(self) -> None:
        reply = self.chat.create(model=TARGET, messages=history_of("openai"))
        assert "openai-message-5" in (reply.choices[0].message.content or "")

    def function(self) -> None:
        tools: Any = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
        choice = self.chat.create(model=TARGET, messages=turns(CALL), tools=tools).choices[0]
        [call] = choice.message.tool_calls
        same((choice.finish_reason, call.function.name), ("tool_calls", "weather"))
        same(json.loads(call.function.arguments), {"city": "Seoul"})
        messages = [*turns(CALL), choice.message, {"role": "tool", "tool_call_id": call.id, "content": "sunny"}]
        same(self.chat.create(model=TARGET, messages=messages, tools=tools).choices[0].message.content, "done:sunny")

    def spent(self) -> None:
        for stream in (False, True):
            ask = lambda: self.chat.create(model=TARGET, messages=turns("[[http 429]]"), stream=stream)
            error = raises(openai.RateLimitError, ask)
            assert error.code == "insufficient_quota" and int(error.response.headers["retry-after"]) > 0


class Anthropic:
    client = anthropic.Anthropic(base_url=URL, api_key=TOKEN, _strict_response_validation=True)
    messages = client.messages
    ask: dict[str, Any] = {"model": TARGET, "max_tokens": 1000}

    def models(self) -> None:
        assert self.client.models.retrieve(TARGET).id in [model.id for model in self.client.models.list()]

    def plain(self) -> None:
        reply = self.messages.create(**self.ask, messages=turns("hello"))
        same((reply.content[0].text, reply.stop_reason), ("reply:hello", "end_turn"))
        assert reply.usage.input_tokens and reply.usage.output_tokens

    def streamed(self) -> None:
        with self.messages.stream(**self.ask, messages=turns("안녕")) as stream:
            same("".join(stream.text_stream), "reply:안녕")
            reply = stream.get_final_message()
        assert reply.stop_reason == "end_turn" and reply.usage.input_tokens and reply.usage.output_tokens

    def history(self) -> None:
        reply = self.messages.create(**self.ask, messages=history_of("anthropic"))
        assert "anthropic-message-5" in reply.content[0].text

    def function(self) -> None:
        tools: Any = [{"name": "weather", "input_schema": SCHEMA}]
        with self.messages.stream(**self.ask, messages=turns(CALL), tools=tools) as stream:
            reply = stream.get_final_message()
        call = reply.content[-1]
        same((reply.stop_reason, call.name, call.input), ("tool_use", "weather", {"city": "Seoul"}))
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "sunny"}
        messages = [*turns(CALL), {"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
        same(self.messages.create(**self.ask, messages=messages, tools=tools).content[0].text, "done:sunny")

    def spent(self) -> None:
        for stream in (False, True):
            ask = lambda: self.messages.create(**self.ask, messages=turns("[[http 429]]"), stream=stream)
            assert int(raises(anthropic.RateLimitError, ask).response.headers["retry-after"]) > 0


for check in sys.argv[2:]:
    for sdk in (OpenAi(), Anthropic()):
        getattr(sdk, check)()
        print(type(sdk).__name__, check, "ok", flush=True)
