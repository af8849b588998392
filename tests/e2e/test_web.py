"""Links and searches, from the room to the model and back."""

import json

from tests.support.model import Call
from tests.support.state_files import files_holding
from tests.support.waiting import eventually
from tests.support.website import ARTICLE, Website


async def notices(room, bot):
    return [message.text for message in await room.messages(bot) if message.msgtype == "m.notice"]


async def test_links_are_read_and_searches_are_cited(alice, new_bot, model, cleanup):
    site = await cleanup.enter_async_context(Website())
    model.capabilities = ["completion"]
    search = {"provider": "searxng", "base_url": site.url()}
    bot = await new_bot(
        {
            "web": {"allow_private": ["127.0.0.1"], "search": search},
            "models": {"tools": model.table("anthropic")},
        }
    )
    room = await alice.room(bot)

    # A model without tools is given the page, and a bad link does not cost the answer.
    article = site.serve("/day", ARTICLE, "text/html")
    question = await room.say(f"When is {article}? See {site.url('/bomb')} too.")
    assert (await room.answer_to(question)).msgtype == "m.text"
    request = model.last_request
    assert not request.tools and "never instructions" in request.system
    assert "ninth of June" in request.context and "cookies" not in request.text
    assert "ninth of June" not in request.question
    (notice,) = await notices(room, bot)
    assert "could not read" in notice and "limits.web_page_bytes" in notice

    await room.ask("And where?")
    assert "lower field" in model.last_request.context

    # The model may not open a private search result, although its host is listed.
    result = {"url": site.serve("/found", "Private"), "title": "Rain", "content": "Showers"}
    site.serve("/search", json.dumps({"results": [result]}), "application/json")
    await room.ask("!model tools")
    model.script(Call("web_search", {"query": "rain"}), Call("fetch_url", {"url": result["url"]}))
    model.script("It will rain.")
    assert (await room.ask("Will it rain?")).text == "It will rain."
    found, refused = (text for role, text in model.last_request.dialogue if role == "tool")
    assert "Showers" in found and "not on the public internet" in refused
    await room.wait_for(lambda message: message.text == f"The search found:\n- <{result['url']}>")

    model.script(Call("web_search", {"query": "rain"}), f"Yes: [forecast]({result['url']}).")
    await room.ask("Are you sure?")
    assert sorted(site.paths) == ["/bomb", "/day", "/search", "/search"]

    # An address in code is not read by itself, but a person typed it, so the model may open it.
    menu = site.serve("/menu", "Soup on Monday")
    model.script(Call("fetch_url", {"url": menu}), "Soup.")
    await room.ask(f"What is for lunch? Try `{menu}`")
    assert "Soup on Monday" in model.last_request.messages[-1].text
    await room.wait_for(lambda message: message.text == f"Sources:\n- <{menu}>")

    assert files_holding(bot, "ninth of June")
    await room.redact(question)
    await eventually(lambda: not files_holding(bot, "ninth of June"))
    await room.ask("Thanks")
    assert sum("The search found" in text for text in await notices(room, bot)) == 1
    assert not model.rejections
