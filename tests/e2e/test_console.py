"""The console, driven in a real browser, and the metrics beside it."""

import os
import re

import pytest
from playwright.async_api import async_playwright, expect
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import TOKEN
from tests.support.model import Fail, Gate, Reply
from tests.support.waiting import DEADLINE, eventually

HOSTILE = '<img src=x onerror="window.hacked=1"></script><script>window.hacked=1</script>'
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
    main = page.locator("main")

    async def go(name):
        await page.get_by_role("navigation").get_by_role("link", name=name).click()

    async def shows(text):
        await expect(main).to_contain_text(text)
        assert await page.locator("main :is(img, script)").count() == 0
        await page.set_viewport_size(PHONE)
        assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        await page.set_viewport_size({"width": 1280, "height": 800})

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
    (notes / "AGENTS.md").write_text("Be thorough.")
    await shows("1 dirty")

    first, second = Gate(), Gate()
    model.script(Reply(f"{HOSTILE} one. ", first, "Two. ", second, "Never."))
    await thread.say("Count")
    await go("Rooms")
    await shows(f"Room {HOSTILE}")
    await main.get_by_role("link").filter(has_text="running").click()
    await shows(f"You said: {HOSTILE}")
    await main.get_by_role("link").filter(has_text="running").click()
    await shows(f"{HOSTILE} one.")
    first.open()
    await shows("one. Two.")
    await expect(page.locator(".track i")).to_have_count(7)
    await page.get_by_role("button", name="Stop").click()
    await expect(page.locator(".heading .pill")).to_have_text("stopped")
    await model.until(lambda: model.last_request.disconnected)

    await thread.ask("/clear")
    await go("Vault")
    await shows("1 archive")
    await page.get_by_role("searchbox").fill("medlars")
    await shows("No archive holds those words")
    await page.get_by_role("searchbox").fill("quinces")
    await main.locator("mark").first.click()
    await shows(HOSTILE)

    await go("Usage")
    await shows(alice.user_id)
    await expect(page.locator(".day").last).to_have_attribute("aria-label", re.compile("2 turns"))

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
