"""The console, driven in a real browser, and the metrics beside it."""

import os
import re
from contextlib import AsyncExitStack
from decimal import Decimal

import pytest
from playwright.async_api import async_playwright, expect
from prometheus_client.parser import text_string_to_metric_families

from cornbot.core.session_types import Entry
from cornbot.daemon.gateway import serve_http
from cornbot.db import replies, rooms, transcript, usage
from cornbot.features.archive.archive_format import Block
from tests.features.memory.harness import ANN, BEN, BOT, HOME, open_harness
from tests.support.api import TOKEN
from tests.support.model import Call, Fail, Gate, Reply
from tests.support.waiting import DEADLINE, eventually

HOSTILE = '<img src=x onerror="window.hacked=1"></script><script>window.hacked=1</script>'
HEBREW = "שלום " * 30
PHONE = {"width": 360, "height": 740}


@pytest.fixture
async def page(program):
    expect.set_options(timeout=DEADLINE * 1000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"))
        page = await browser.new_page()
        page.set_default_timeout(DEADLINE * 1000)
        yield page
        await browser.close()


class Console:
    def __init__(self, page):
        self.page, self.main = page, page.locator("main")

    async def go(self, name):
        await self.page.get_by_role("navigation").get_by_role("link", name=name).click()

    async def click(self, name, role="link"):
        await self.main.get_by_role(role, name=name).first.click()

    async def shows(self, text):
        """Wait for the text, and check that nothing became markup or is too wide for a phone."""
        page = self.page
        await expect(self.main).to_contain_text(text)
        assert await page.locator("main :is(img, script)").count() == 0
        await page.set_viewport_size(PHONE)
        assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        await page.set_viewport_size({"width": 1280, "height": 800})


async def test_an_operator_looks_around_and_stops_a_run(new_bot, alice, model, api, page, tmp_path):
    notes = tmp_path / "notes"
    notes.mkdir()
    (notes / "AGENTS.md").write_text("Be brief.")
    os.mkfifo(hold := tmp_path / "hold")
    workspace = {"path": notes, "rooms": "*", "startup": f"cat {hold}"}
    bot = await new_bot({"http": api.table, "workspaces": {"notes": workspace}})
    room = await alice.room(bot, name=f"Room {HOSTILE}")
    thread = await room.thread()
    faults, asked = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "console", lambda said: "401" in said.text or said.type != "error" or faults.append(said)
    )
    page.on("request", lambda request: asked.append(request.url))
    console = Console(page)
    main, go, shows = console.main, console.go, console.shows

    response = await page.goto(api.url)
    assert response.status == 401
    assert "unsafe" not in response.headers["content-security-policy"]
    for token in ("wrong", TOKEN):
        await page.get_by_placeholder("Token").fill(token)
        await page.keyboard.press("Enter")
        await expect(
            page.get_by_text("not the token" if token == "wrong" else "connected")
        ).to_be_visible()

    question = await thread.say(f"{HOSTILE} quinces {'x' * 300}")
    await go("Workspaces")
    await shows("1 waiting")
    hold.write_text("")
    await shows("1 ready")
    await thread.answer_to(question)
    (notes / "AGENTS.md").write_text("Be thorough. " * 3000)
    await shows("1 dirty")
    await shows(re.compile("cut after.*incomplete"))

    first, second = Gate(), Gate()
    model.script(Reply(f"{HOSTILE} one. ", first, "Two. ", second, "Never."))
    await thread.say("Count")
    await go("Overview")
    await shows("Running now10 waiting")
    await go("Rooms")
    await shows(f"Room {HOSTILE}")
    await main.get_by_role("link").filter(has_text="running").click()
    await shows(f"You said: {HOSTILE}")
    await main.get_by_role("link").filter(has_text="running").click()
    await shows(f"{HOSTILE} one.")
    await page.get_by_role("button", name="Stop").focus()
    await page.evaluate("getSelection().selectAllChildren(document.querySelector('main h1'))")
    elapsed = main.locator(".tile", has_text="Duration").locator("b")
    await expect(elapsed).not_to_have_text(await elapsed.inner_text())
    await expect(page.get_by_role("button", name="Stop")).to_be_focused()
    assert await page.evaluate("String(getSelection())") == "Count"
    first.open()
    await shows("one. Two.")
    await expect(page.locator(".track i")).to_have_count(7)
    await page.get_by_role("button", name="Stop").click()
    await expect(page.locator(".heading .pill")).to_have_text("stopped")
    await model.until(lambda: model.last_request.disconnected)

    await go("Vault")
    await shows("0 archives")
    await thread.ask("/clear")
    await shows("1 archive")
    await page.get_by_role("searchbox").fill("medlars")
    await shows("No archive holds those words")
    await page.get_by_role("searchbox").fill("quinces")
    await main.locator("mark").first.click()
    await shows(HOSTILE)

    await go("Usage")
    await shows(alice.user_id)
    await expect(page.locator(".day").last).to_have_attribute("aria-label", re.compile("2 turns"))

    await go("Overview")
    for name, button, verdict in (("a.md", "Deny", "Denied"), ("b.md", "Allow", "Allowed")):
        model.script(Reply(Call("write_file", {"path": name, "content": f"{HOSTILE}\u202e"})))
        question = await thread.say(f"Write {name}")
        await shows(re.compile(rf"{name}.*\\u202e"))
        await expect(main.locator("a.row", has_text=name)).to_contain_text("needs approval")
        await console.click(button, "button")
        await thread.answer_to(question)
        told = f"{verdict} by an operator in the console"
        await thread.wait_for(lambda message, told=told: told in message.text)
    assert [path.name for path in notes.glob("?.md")] == ["b.md"]
    titles = [re.compile(f"^{text}") for text in ("Write b", "Write a", "Count", "<img")]
    await expect(main.locator("a.row")).to_have_text(titles)
    assert faults == []

    model.script(Reply("Begun. ", Gate()), Reply("Begun again. ", Gate()))
    await thread.say("Go on")
    await console.click("Go on")
    await shows("Begun.")
    await bot.kill()
    await console.click("Stop", "button")
    await expect(page.locator("#failure")).to_contain_text("Stop failed")
    await bot.start()
    await console.click("Open the new run")
    await console.click("Stop", "button")
    await expect(page.locator(".heading .pill")).to_have_text("stopped")
    faults[:] = [fault for fault in faults if "net::ERR_" not in str(fault)]

    ground = "getComputedStyle(document.body).backgroundColor"
    light = await page.evaluate(ground)
    await page.emulate_media(color_scheme="dark")
    assert await page.evaluate(ground) != light
    await page.get_by_title("Light or dark").click()
    assert await page.evaluate(ground) == light

    await page.get_by_title("Sign out").click()
    assert alice.user_id not in await page.content()
    assert (faults, await page.evaluate("window.hacked")) == ([], None)
    assert all(url.startswith(api.url) and TOKEN not in url for url in asked)


async def add_conversations(harness):
    await harness.add_room("!left:x", BEN)
    await harness.set_state("!left:x", "m.room.name", {"name": "Old club"})
    await harness.say(HEBREW, room="!left:x", thread="$root", sender=BEN, sender_name="cornbot")
    await harness.say(*(f"Line {number}." for number in range(1, 151)), room="!left:x", sender=BEN)
    await harness.say(f"Mia is allergic to cashews {HOSTILE}")
    turn = await harness.turn("Which allergies has Mia?")
    await harness.memory.prompt(turn)

    def change(tx):
        rooms.set_membership(tx, "!left:x", "leave")
        key, [question] = turn.session.key, turn.inputs
        transcript.append(tx, key, [question, Entry(turn.message_id, "assistant", "Nuts.")])
        replies.record(tx, replies.Reply(turn.message_id, key, (question.id,), "slot"))
        for number in range(16):
            model, cost = ("paid", Decimal("0.25")) if number else ("unpriced", None)
            usage.add(tx, f"@p{number}:x", HOME, model, {"prompt_tokens": 1001 + number}, cost)

    await harness.write(change)
    for number in range(65):
        (harness.vault.folder / f"2026-01-01-{number:02}.md").write_text("Nothing much")


async def test_long_lists_memory_cost_and_an_outage(api_client, page, tmp_path, cleanup):
    harness = await cleanup.enter_async_context(open_harness(tmp_path, http=api_client.table))
    texts = ["filler " * 130] * 260
    texts[120] = f"{'filler ' * 5000}the medlars are ripe"
    blocks = [Block((f"$old{n}",), "Ann", 1e9, text, ANN) for n, text in enumerate(texts)]
    harness.vault.write("2025-01-01-long.md", {"title": "Long"}, blocks)
    await add_conversations(harness)
    server = await cleanup.enter_async_context(AsyncExitStack())
    await server.enter_async_context(serve_http(harness.app, None))
    console, faults = Console(page), []
    main, go, shows, click = console.main, console.go, console.shows, console.click
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: dialog.accept())
    await page.goto(api_client.url)
    await page.get_by_placeholder("Token").fill(TOKEN)
    await page.keyboard.press("Enter")

    await go("Usage")
    await shows("16,136 tokens")
    await shows("$3.75 + unknown")
    await expect(main.locator(".row", has_text="unpriced")).to_contain_text("1,001unknown")
    people = main.locator(".card", has_text="By person")
    for others in ("4 others", "12 others"):
        await expect(people).to_contain_text(others)
        figures = await people.locator(".tokens").all_inner_texts()
        assert sum(int(figure.replace(",", "")) for figure in figures) == 16136
        await people.locator(".pager a").last.click()

    await go("Rooms")
    await shows("Old clubleft")
    await click("שלום")
    await shows(f"cornbot {BEN}")
    await expect(main.locator(".message .pill")).to_have_count(0)
    await expect(main.locator("h1")).to_have_css("direction", "rtl")
    await click("Old club")
    await click("Main timeline")
    await shows("101–150 of 150")
    await click("Previous page")
    await shows("Line 1.")

    await go("Memory")
    await click("Which allergies")
    await shows("Ranked 1. It shares words with the question: mia")
    await go("Memory")
    await page.get_by_role("searchbox").fill("cashews")
    await shows(re.compile("<img src.*given to 1 answer"))
    await click("Erase", "button")
    await shows("Nothing in memory holds those words")
    assert "cashews" not in await harness.given("Is Mia allergic to cashews?", thread="$later")

    await go("Vault")
    await shows("66 archives")
    await click("Next page")
    await shows("51–66 of 66")
    await page.get_by_role("searchbox").fill("medlars")
    await main.locator("mark").click()
    await expect(main.locator(".hit mark")).to_be_in_viewport()
    await shows("101–200 of 261")

    for path, body, status in (
        ("/console/decide", {"id": "call_unknown", "decision": "allow"}, 409),
        ("/console/decide", {"id": "call_unknown", "decision": "maybe"}, 400),
        ("/console/forget", {"id": "$unknown"}, 404),
    ):
        assert (await api_client.call("POST", path, json=body))[0] == status

    await server.aclose()
    assert await page.evaluate("scrollY") > 1000
    await expect(page.get_by_text("cornbot is not answering")).to_be_in_viewport()
    await server.enter_async_context(serve_http(harness.app, None))
    await go("Overview")
    await shows(BOT)
    await expect(page.get_by_role("alert")).to_have_count(0)
    await server.aclose()
    await expect(main.locator(".heading .pill:visible")).to_have_text("not answering")
    assert (faults, await page.evaluate("window.hacked")) == ([], None)


async def test_the_metrics_and_the_probes_tell_the_truth(new_bot, alice, model, api, proxy):
    async def scrape():
        async with api.request("GET", "/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        return {
            " ".join([sample.name.removeprefix("cornbot_"), *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    async def reaches(name, least=1):
        async def check():
            return (await scrape())[name] >= least

        await eventually(check, what=name)

    async def status(path):
        return (await api.call("GET", path, token=None))[0]

    bot = await new_bot({"http": api.table})
    for path in ("/", "/metrics", "/console/overview", "/console/archive?path=x"):
        assert await status(path) == 401
    assert (await api.call("GET", "/console/archive?path=../login.json"))[0] == 404

    room = await alice.room(bot)
    model.script(Reply("Hello.", usage=(10, 5)), Fail(400))
    await room.ask("Hello")
    await room.ask("Fail")
    await reaches("errors_total run")
    figures = await scrape()
    assert (
        figures["runs_total completed"] == figures["time_to_first_chunk_seconds_count default"] == 1
    )
    assert (figures["tokens_total prompt default"], figures["tokens_total completion default"]) == (
        10,
        5,
    )
    assert (figures["connected"], await status("/readyz")) == (1, 200)

    sealed = {"algorithm": "m.megolm.v1.aes-sha2", "ciphertext": "AwgA", "session_id": "unknown"}
    await room.send("m.room.encrypted", sealed)
    await reaches("decryption_failures_total")

    sends = proxy.inject("PUT .*/send/", status=502, times=None)
    await room.say("Held up")
    await reaches("outbox_depth")
    syncs = proxy.inject("GET .*/sync", status=502, times=None)
    await room.say("Ends the sync that is open", msgtype="m.notice")
    await reaches("errors_total sync")
    await reaches("sync_lag_seconds", 0.5)
    assert ((await scrape())["connected"], await status("/readyz")) == (0, 503)
    assert await status("/healthz") == 200
    sends.lift()
    syncs.lift()
    await reaches("connected")
    assert await status("/readyz") == 200
