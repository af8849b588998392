"""A gateway and its workers on PostgreSQL.

CORNBOT_CLUSTER_THREADS=50 runs the first story at full size: 500 messages.
"""

import asyncio
import os
import re
import signal

import psycopg
import pytest

from tests.conftest import BOTS
from tests.support.api import Api
from tests.support.bot import Bot
from tests.support.cluster import Worker, start_all
from tests.support.model import Call, Gate, Reply
from tests.support.waiting import eventually

THREADS = int(os.environ.get("CORNBOT_CLUSTER_THREADS", "4"))
LEASE_S = 6


@pytest.fixture
def new_gateway(new_bot, database_url):
    storage = {"database_url": database_url, "lease_s": LEASE_S}
    return lambda **tables: new_bot({"storage": storage, **tables}, start=False)


@pytest.fixture
def owned(request, new_bot):
    """Has a process killed after the test, and its log shown if the test fails."""

    def own(bot):
        request.node.stash[BOTS].append(bot)
        return bot

    return own


@pytest.fixture
def query(database_url):
    def query(sql, *params):
        with psycopg.connect(database_url) as connection:
            return connection.execute(sql, params).fetchall()

    return query


@pytest.mark.timeout(300 + 20 * THREADS)
async def test_killed_workers_and_a_restarted_database_cost_no_answer(
    new_gateway, owned, alice, model, postgres, query
):
    gateway = await new_gateway()
    workers = [owned(Worker(gateway, name)) for name in "abc"]
    await start_all(gateway, *workers)
    rooms = [await alice.room(gateway, encrypted=encrypted) for encrypted in (False, True)]
    threads = [await rooms[number % 2].thread() for number in range(THREADS)]
    sent = [[] for _ in threads]

    async def kill(*victims):
        await asyncio.gather(*(victim.kill() for victim in victims))
        await asyncio.gather(*(victim.start(wait=False) for victim in victims))

    async def say_two(number):
        for _ in range(2):
            sent[number].append(await threads[number].say(f"t{number}-m{len(sent[number])}"))

    for mishap in [
        lambda: kill(workers[0]),
        postgres.restart,
        lambda: kill(*workers),
        lambda: postgres.restart(crash=True),
        lambda: kill(*workers[1:]),
    ]:
        # Each mishap strikes while every thread is in the middle of an answer.
        gate = Gate()
        model.default = lambda request, gate=gate: Reply("Noted. ", gate, request.question)
        await asyncio.gather(*map(say_two, range(THREADS)))
        await gate.reached(THREADS)
        await mishap()
        gate.open()
        for thread, events in zip(threads, sent, strict=True):
            await thread.answer_to(events[-1])

    for number, (thread, events) in enumerate(zip(threads, sent, strict=True)):
        answers = [m for m in await thread.messages(gateway) if m.mark["kind"] != "status"]
        assert [event for answer in answers for event in answer.mark["inputs"]] == events
        for answer in answers:
            last = events.index(answer.mark["inputs"][-1])
            assert (answer.msgtype, answer.mark["final"]) == ("m.text", True)
            assert answer.text.count("Noted.") == 1 and answer.text.endswith(f"t{number}-m{last}")
    for request in model.requests:
        assert len(set(re.findall(r"\bt(\d+)-m", request.text))) == 1
    assert query("SELECT COUNT(*) FROM runs WHERE status = 'failed'")[0][0] >= THREADS
    leftovers = "SELECT run_id FROM handovers UNION SELECT lock FROM procrastinate_jobs"
    await eventually(lambda: not query(leftovers))
    assert not any("Traceback" in bot.log for bot in [gateway, *workers])


async def test_a_worker_that_wakes_after_its_lease_writes_nothing(
    new_gateway, owned, alice, model, query
):
    gateway = await new_gateway()
    sleeper, *others = [owned(Worker(gateway, name)) for name in "abc"]
    await start_all(gateway, sleeper)
    room = await alice.room(gateway)
    model.script(Reply("Early words. ", gate := Gate(), "Stale words."), "Fresh words.")
    question = await room.say("Hello")
    await room.wait_for(lambda message: "Early words." in message.text)
    sleeper.process.signal(signal.SIGSTOP)
    gate.open()
    await start_all(*others)
    assert (await room.answer_to(question)).text == "Fresh words."

    def written():
        tables = ("runs", "chunks", "records", "messages", "usage")
        columns = {"messages": "id, position, text"}
        return [sorted(query(f"SELECT {columns.get(t, '*')} FROM {t}"), key=str) for t in tables]

    before = written()
    sleeper.process.signal(signal.SIGCONT)
    await sleeper.logged("no longer holds its session")
    assert written() == before and "Stale" not in str(before)

    assert [await worker.stop() for worker in others] == [0, 0]
    sleeper.reload({"chat": {"system_prompt": "Be brief."}})
    await sleeper.logged("Reloaded")
    assert (await room.ask("Still there?")).text == "You said: Still there?"
    assert "Be brief." in model.last_request.system
    assert len(await room.answers_to(question)) == 1


async def test_the_api_follows_and_cancels_a_run_in_another_process(
    new_gateway, owned, model, cleanup
):
    api = await cleanup.enter_async_context(Api())
    gateway = await (await new_gateway(http=api.table)).start()
    thread = await api.thread()

    waiting = await api.post("runs", thread_id=thread, input="Anyone?")
    assert (await api.call("POST", "runs", json={"thread_id": thread, "input": "Me!"}))[0] == 409
    await api.post(f"runs/{waiting['id']}/cancel")
    assert (await api.stream(f"runs/{waiting['id']}/stream"))[-1].data == {"status": "cancelled"}
    await gateway.logged("No worker is running")

    workers = [owned(Worker(gateway, name)) for name in "abc"]
    await start_all(*workers)
    async with api.request("GET", "/metrics") as response:
        figures = (await response.text()).splitlines()
    assert {"cornbot_workers 3.0", 'cornbot_runs_total{status="cancelled"} 1.0'} <= set(figures)
    model.script(Reply("One. ", Gate(), "Two."))
    body = {"thread_id": thread, "input": "Count \x00 \ud83d"}
    async with api.following("events") as announced, api.following("runs/stream", body) as stream:
        seen = [await anext(stream)]
        run_id = seen[0].data["runId"]
        while seen[-1].data.get("text") != "One. ":
            seen.append(await anext(stream))
        await api.post(f"runs/{run_id}/cancel")
        seen += [event async for event in stream]
        assert (await anext(announced)).name == "workflow.runtime.resolved"
    assert [event.id for event in seen] == list(range(len(seen)))
    assert seen[-1].data == {"status": "cancelled"}
    await model.until(lambda: model.last_request.disconnected)
    await eventually(lambda: sum(run_id in worker.log for worker in workers) == 1)
    assert len(model.requests) == 1
    assert body["input"] in [m["text"] for m in (await api.get(f"threads/{thread}"))["messages"]]


async def test_a_standby_takes_over_from_a_killed_gateway(
    new_gateway, owned, alice, model, new_proxy, synapse, postgres
):
    first = await new_gateway()
    workers = [owned(Worker(first, name)) for name in "abc"]
    await start_all(first, *workers)
    room = await alice.room(first, encrypted=True)
    await room.ask("We leave on Friday")

    proxy = await new_proxy(synapse.url)
    standby = owned(Bot(first.folder.with_name("standby"), first.account, first.config))
    standby.configure({"matrix": {"homeserver": proxy.url}, "storage": {"dir": first.state}})
    await standby.start(wait=False)
    await standby.logged("Standing by")
    standby.reload({"chat": {"system_prompt": "Reloaded while standing by."}})
    await standby.logged("Reloaded")
    await postgres.restart()
    model.script(Reply("On Friday. ", gate := Gate(), "At noon."))
    question = await room.say("When?")
    await room.wait_for(lambda message: message.text.strip() == "On Friday.")
    assert not proxy.seen(".*")

    await first.kill()
    gate.open()
    later = await room.say("Thanks")
    assert (await room.answer_to(later)).encrypted
    assert [answer.text for answer in await room.answers_to(question)] == ["On Friday. At noon."]
    assert len(model.requests) == 3 and "We leave on Friday" in model.last_request.text

    assert "Reloaded while standing by." in (await room.ask("/system")).text

    await first.start(wait=False)
    await first.logged("Standing by")
    assert await first.stop() == 0


async def test_a_migrated_installation_continues_its_threads_and_recalls_them(
    bot, owned, alice, model, database_url
):
    thread = await (await alice.room(bot, encrypted=True)).thread("We leave on Friday")
    # Backfill does not restore this, so it can reach the model only through the copied rows.
    await thread.ask("/system Talk like a pirate")
    assert "storage.database_url is missing" in (await bot.cli("worker")).stderr
    bot.configure({"storage": {"database_url": database_url}})
    assert "already using" in (await bot.cli("migrate")).stderr
    assert await bot.stop() == 0
    meanwhile = await thread.say("When do we leave?")

    forgotten = await bot.cli("run")
    assert forgotten.returncode == 2 and "cornbot migrate" in forgotten.stderr
    migrated = await bot.cli("migrate")
    assert migrated.returncode == 0 and "every table's count matches" in migrated.stdout
    assert "100%" in migrated.stderr

    await start_all(bot, *(owned(Worker(bot, name)) for name in "abc"))
    await thread.answer_to(meanwhile)
    assert "pirate" in model.last_request.system
    assert model.last_request.text.count("You said: We leave on Friday") == 1
    assert len(model.requests) == 2

    await thread.ask("/clear")
    model.script(Reply(Call("recall", {"query": "Friday"})))
    await thread.ask("What did we plan?")
    assert "We leave on Friday" in model.last_request.results[0].text


async def test_a_workspace_turn_runs_on_the_worker_that_has_the_folder(
    new_gateway, owned, alice, model
):
    gateway = await new_gateway(workspaces={"notes": {"path": "n", "rooms": ["*"], "worker": "a"}})
    home, other = owned(Worker(gateway, "a")), owned(Worker(gateway, "b"))
    (home.folder / "n").mkdir()
    (home.folder / "n" / "AGENTS.md").write_text("Sign every note.")
    await start_all(gateway, other)
    room = await alice.room(gateway)
    model.script(Reply(Call("write_file", {"path": "plan.txt", "content": "Friday"})), "Done.")
    question = await room.say("Write it down")
    await home.start()

    asking = await room.wait_for(lambda m: "plan.txt" in m.text and "👍" in m.text)
    assert not (home.folder / "n" / "plan.txt").exists()
    await home.restart()
    await room.react(asking, "👍")
    assert (await room.answer_to(question)).text == "Done."
    assert (home.folder / "n" / "plan.txt").read_text() == "Friday"
    assert "Sign every note." in model.requests[0].system

    await other.kill()
    other.options = home.options
    await other.start(wait=False)
    await other.logged("Standing by")


async def test_both_wait_for_and_can_stop_without_a_database_that_is_down(
    new_gateway, owned, postgres, cleanup
):
    api = await cleanup.enter_async_context(Api())
    gateway = await new_gateway(http=api.table)
    worker = owned(Worker(gateway, "a"))
    await gateway.start()
    await asyncio.to_thread(postgres.stop)
    await worker.start(wait=False)
    await worker.logged("Waiting for it")

    async def unready():
        status, body = await api.call("GET", "/readyz")
        return status == 503 and "database" in str(body)

    await eventually(unready)
    await asyncio.to_thread(postgres.start)
    assert (await api.ask(await api.thread(), "Back?"))["output"] == "You said: Back?"
    await eventually(lambda: "is back" in gateway.log)

    await asyncio.to_thread(postgres.stop)
    assert await asyncio.gather(gateway.stop(), worker.stop()) == [0, 0]
    assert "Traceback" not in gateway.log + worker.log and "ERROR" not in gateway.log + worker.log
