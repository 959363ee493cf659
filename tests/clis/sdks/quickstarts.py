#!/usr/bin/env python3
"""The quick-starts of Python clients, with only the model and the prompts changed.

    quickstarts.py MODEL LAST_REQUEST CLIENT

The vendors' usual variables name the edge. The markers in the prompts steer the mock behind MODEL, which
keeps its latest request in the file LAST_REQUEST. Each client does a plain call, a stream, a tool loop, a
schema and an image.
"""
import asyncio
import base64
import json
import sys
from pathlib import Path

from pydantic import BaseModel

MODEL, LAST_REQUEST, CLIENT = sys.argv[1:]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
PIXEL_URL = f"data:image/png;base64,{PIXEL}"
CALL = '[[call get_weather {"city":"Seoul"}]]'
SAY = '[[say {"city":"Seoul"}]]'
HELLO = [{"role": "user", "content": "hello"}]


class Place(BaseModel):
    city: str


SEOUL = Place(city="Seoul")


def get_weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"sunny in {city}"


def same(got, expected):
    assert got == expected, f"got {got!r}, expected {expected!r}"


def saw_the_image():
    assert PIXEL[:11] in Path(LAST_REQUEST).read_text(), "the image did not reach the model"


def user(*content):
    return [{"role": "user", "content": content[0] if len(content) == 1 else list(content)}]


def openai_responses():
    from openai import OpenAI

    client = OpenAI(_strict_response_validation=True)
    response = client.responses.create(model=MODEL, instructions="Talk like a pirate.", input="hello")
    same(response.output_text, "reply:hello")
    same(client.responses.retrieve(response.id), response)
    assert client.responses.input_tokens.count(model=MODEL, input="hello").input_tokens

    events = list(client.responses.create(model=MODEL, input="hello", stream=True, max_output_tokens=2))
    same((events[-1].type, events[-1].response.output_text), ("response.incomplete", "reply:he"))
    with client.responses.stream(model=MODEL, input="hello", reasoning={"effort": "low"}) as stream:
        same("".join(it.delta for it in stream if it.type == "response.output_text.delta"), "reply:hello")
    assert '"effort":"low"' in Path(LAST_REQUEST).read_text()

    tools = [{"type": "function", "name": "get_weather", "parameters": Place.model_json_schema()}]
    with client.responses.stream(model=MODEL, input=CALL, tools=tools) as stream:
        response = stream.get_final_response()
    [call] = response.output
    content = [
        {"type": "input_text", "text": get_weather(**json.loads(call.arguments))},
        {"type": "input_image", "image_url": PIXEL_URL},
    ]
    result = {"type": "function_call_output", "call_id": call.call_id, "output": content}
    response = client.responses.create(model=MODEL, input=[result], tools=tools, previous_response_id=response.id)
    assert response.output_text.startswith("done:sunny in Seoul"), response
    saw_the_image()

    same(client.responses.parse(model=MODEL, input=SAY, text_format=Place).output_parsed, SEOUL)
    picture = user({"type": "input_text", "text": "look"}, {"type": "input_image", "image_url": PIXEL_URL})
    client.responses.create(model=MODEL, input=picture)
    saw_the_image()


def openai_chat():
    import openai

    chat = openai.OpenAI(_strict_response_validation=True).chat.completions
    same(chat.create(model=MODEL, messages=HELLO).choices[0].message.content, "reply:hello")
    chunks = chat.create(model=MODEL, messages=HELLO, stream=True, stop="llo")
    same("".join(chunk.choices[0].delta.content or "" for chunk in chunks), "reply:he")

    tools = [openai.pydantic_function_tool(Place, name="get_weather")]
    message = chat.create(model=MODEL, messages=user(CALL), tools=tools).choices[0].message
    [call] = message.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": get_weather(**json.loads(call.function.arguments))}
    reply = chat.create(model=MODEL, messages=[*user(CALL), message, result], tools=tools)
    same(reply.choices[0].message.content, "done:sunny in Seoul")

    same(chat.parse(model=MODEL, messages=user(SAY), response_format=Place).choices[0].message.parsed, SEOUL)
    image = {"type": "image_url", "image_url": {"url": PIXEL_URL}}
    chat.create(model=MODEL, messages=user({"type": "text", "text": "look"}, image))
    saw_the_image()


def anthropic():
    from anthropic import Anthropic, beta_tool

    client, ask = Anthropic(_strict_response_validation=True), {"model": MODEL, "max_tokens": 1024}
    same(client.messages.create(**ask, messages=HELLO).content[0].text, "reply:hello")
    assert client.messages.count_tokens(model=MODEL, messages=HELLO).input_tokens
    with client.messages.stream(**ask, messages=HELLO, stop_sequences=["llo"]) as stream:
        same("".join(stream.text_stream), "reply:he")
        same(stream.get_final_message().stop_sequence, "llo")

    runner = client.beta.messages.tool_runner(**ask, tools=[beta_tool(get_weather)], messages=user(CALL))
    same(runner.until_done().content[0].text, "done:sunny in Seoul")

    same(client.messages.parse(**ask, messages=user(SAY), output_format=Place).parsed_output, SEOUL)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    client.messages.create(**ask, messages=user(image, {"type": "text", "text": "look"}))
    saw_the_image()


def openai_agents():
    from agents import Agent, Runner, function_tool

    def agent(**settings):
        return Agent(name="Assistant", instructions="You are a helpful assistant", model=MODEL, **settings)

    async def streamed():
        events = Runner.run_streamed(agent(), "hello").stream_events()
        raw = [event.data async for event in events if event.type == "raw_response_event"]
        return "".join(event.delta for event in raw if event.type == "response.output_text.delta")

    async def main():
        same((await Runner.run(agent(), "hello")).final_output, "reply:hello")
        same(await streamed(), "reply:hello")
        same((await Runner.run(agent(tools=[function_tool(get_weather)]), CALL)).final_output, "done:sunny in Seoul")
        same((await Runner.run(agent(output_type=Place), SAY)).final_output, SEOUL)
        image = {"type": "input_image", "detail": "auto", "image_url": PIXEL_URL}
        await Runner.run(agent(), [{"role": "user", "content": [image]}, *user("look")])
        saw_the_image()

    asyncio.run(main())


def pydantic_ai():
    from pydantic_ai import Agent, BinaryContent

    async def main(model):
        same((await Agent(model, instructions="Be concise.").run("hello")).output, "reply:hello")
        async with Agent(model).run_stream("hello") as stream:
            same("".join([text async for text in stream.stream_text(delta=True)]), "reply:hello")
        same((await Agent(model, tools=[get_weather]).run(CALL)).output, "done:sunny in Seoul")
        same((await Agent(model, output_type=Place).run('[[call final_result {"city":"Seoul"}]]')).output, SEOUL)
        await Agent(model).run(["look", BinaryContent(data=base64.b64decode(PIXEL), media_type="image/png")])
        saw_the_image()

    for vendor in ("openai", "anthropic"):
        asyncio.run(main(f"{vendor}:{MODEL}"))


def instructor():
    import instructor

    fill = '[[call Place {"city":"Seoul"}]]'
    for vendor in ("openai", "anthropic"):
        client, ask = instructor.from_provider(f"{vendor}/{MODEL}"), {"response_model": Place, "max_tokens": 1024}
        same(client.create(**ask, messages=user(fill)).city, "Seoul")
        same(list(client.create_partial(**ask, messages=user(fill)))[-1].city, "Seoul")
        same(client.create(**ask, messages=user(fill, instructor.Image.from_base64(PIXEL_URL))).city, "Seoul")
        saw_the_image()
    client = instructor.from_provider(f"openai/{MODEL}", mode=instructor.Mode.JSON_SCHEMA)
    same(client.create(response_model=Place, messages=user(SAY)).city, "Seoul")


globals()[CLIENT]()
