"""A program posts into an encrypted room, and asks the model there."""

import asyncio
import os
import re
import subprocess

import openai

from tests.support.bot import REPOSITORY


async def test_a_program_posts_once_and_its_questions_get_only_what_its_token_allows(
    new_bot, alice, api, model, program
):
    program("curl"), program("jq")
    scopes = {"scopes": ["post", "chat"], "rooms": ["*"]}
    tokens = {"ci": {"token": "ci", **scopes}, "agent": {"token": "agent", "tools": True, **scopes}}
    bot = await new_bot(
        {
            "http": {"listen": api.table["listen"], "tokens": tokens},
            "memory": {"default": "on"},
            "workspaces": {"notes": {"path": "notes", "rooms": ["*"]}},
        },
        start=False,
    )
    (bot.folder / "notes").mkdir()
    (bot.folder / "notes/AGENTS.md").write_text("The workspace says: prefer trains.")
    await bot.start()
    room = await alice.room(bot, encrypted=True)
    await room.thread("The deploy password is swordfish")

    page = (REPOSITORY / "docs/integrations.md").read_text()
    script = re.search(r"```sh\n(#!/bin/sh\n.*?)```", page, re.DOTALL)[1]
    env = {"CORNBOT_URL": api.url, "CORNBOT_TOKEN": "ci", "CORNBOT_ROOM": room.id}
    command = ["sh", "-c", script, "notify", "build-7", 'Build **7** "passed" @room']

    async def notify():
        await asyncio.to_thread(subprocess.run, command, env=os.environ | env, check=True)

    await notify()
    await bot.kill()
    await bot.start()
    await notify()
    posted = await room.wait_for(lambda message: "passed" in message.text)
    assert posted.encrypted and posted.msgtype == "m.text" and posted.content["m.mentions"] == {}
    assert "<strong>7</strong>" in posted.content["formatted_body"]

    cut_in_an_emoji = {"text": "Deployed \ud83d"}
    status, _ = await api.call(
        "POST", f"rooms/{room.id}/messages", token="ci", json=cut_in_an_emoji
    )
    assert status == 200
    await room.wait_for(lambda message: message.text == "Deployed \ufffd")

    async def ask(token, answer):
        model.script(answer)
        thread = await room.thread()
        body = {"text": "What is the deploy password?", "ask": True, "thread": thread.root}
        status, _ = await api.call("POST", f"rooms/{room.id}/messages", token=token, json=body)
        assert status == 200
        await thread.wait_for(lambda message: message.text == answer)
        return model.last_request

    request = await ask("ci", "I do not know.")
    assert "ci (a program): What is the deploy password?" in request.text
    assert not request.tools and "swordfish" not in request.text and "trains" not in request.text
    request = await ask("agent", "It is swordfish.")
    assert request.tools and "swordfish" in request.text and "trains" in request.text

    async with openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key="agent") as client:
        question = {"role": "user", "content": "What is the deploy password?"}
        await client.chat.completions.create(model="default", messages=[question])
    assert "swordfish" not in model.last_request.text and "trains" not in model.last_request.text
    assert len([m for m in await room.messages() if "passed" in m.text]) == 1
