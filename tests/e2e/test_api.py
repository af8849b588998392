"""The HTTP API of the real daemon, across its restarts."""

import signal

import aiohttp

from tests.support.model import Gate, Reply
from tests.support.waiting import eventually


async def probe(api, path):
    try:
        return (await api.call("GET", path, token=None))[0]
    except aiohttp.ClientError:
        return None


async def assert_resumes_anywhere(api, run_id, whole):
    assert [event.id for event in whole] == list(range(len(whole)))
    replay = f"runs/{run_id}/stream"
    assert await api.stream(replay) == whole
    for index in range(len(whole)):
        rest = whole[index + 1 :]
        assert await api.stream(f"{replay}?last_seq={index}") == rest
        header = {"Last-Event-ID": str(index)}
        assert await api.stream(f"{replay}?last_seq=0", headers=header) == rest


async def test_a_stream_cut_at_every_index_resumes_also_after_a_crash(api, new_bot, model):
    bot = await new_bot({"http": api.table})
    thread, gates = await api.thread(), [Gate() for _ in range(12)]
    model.script(Reply(*(step for n, gate in enumerate(gates) for step in (gate, f"{n} "))))

    # The client hangs up after every event, and the next word is written only once it is back.
    async with api.following("runs/stream", {"thread_id": thread, "input": "Count"}) as stream:
        seen = [await anext(stream)]
    run_id = seen[0].data["runId"]
    while seen[-1].name != "done":
        async with api.following(f"runs/{run_id}/stream?last_seq={seen[-1].id}") as stream:
            if gates:
                gates.pop(0).open()
            seen.append(await anext(stream))
    words = [event.data["text"] for event in seen if event.name == "text.delta"]
    assert words == [f"{n} " for n in range(12)]
    await assert_resumes_anywhere(api, run_id, seen)

    model.script(Reply("Half ", Gate()))
    request = {"thread_id": thread, "input": "Again", "assistant_id": "second"}
    async with api.following("runs/stream", request) as stream:
        cut = [await anext(stream), await anext(stream)]
        await bot.kill()
    await bot.start()

    await assert_resumes_anywhere(api, run_id, seen)
    cut_id = cut[0].data["runId"]
    [done] = await api.stream(f"runs/{cut_id}/stream?last_seq=1")
    assert (done.name, done.data["status"]) == ("done", "failed")
    await assert_resumes_anywhere(api, cut_id, [*cut, done])
    assert (await api.post("runs/wait", **request))["output"] == "You said: Again"
    assert [role for role, _ in model.last_request.dialogue] == ["user", "assistant", "user"]


async def test_the_probes_follow_the_daemon_from_start_to_stop(api, new_bot, model, proxy):
    down = proxy.inject(".*", status=502, times=None)
    bot = await new_bot({"http": api.table}, start=False)
    await bot.start(wait=False)

    async def probes_are(*expected):
        async def check():
            return (await probe(api, "/healthz"), await probe(api, "/readyz")) == expected

        await eventually(check, what=f"probes that say {expected}")

    await probes_are(200, 503)
    down.lift()
    await probes_are(200, 200)

    thread = await api.thread()
    model.script(Reply(gate := Gate(), "In time"))
    async with api.following("runs/stream", {"thread_id": thread, "input": "Hi"}) as stream:
        await gate.reached()
        bot.process.signal(signal.SIGTERM)
        await probes_are(200, 503)
        status, body = await api.call("POST", "runs", json={"thread_id": thread, "input": "More"})
        assert (status, body["error"]["code"]) == (503, "stopping")
        gate.open()
        assert [event async for event in stream][-1].data == {"status": "completed"}
    assert await bot.exited() == 0
    assert api.table["token"] not in bot.log
