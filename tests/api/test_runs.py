"""Threads, runs and their streams."""

import asyncio

import jsonschema

from cornbot.api import sse
from cornbot.core.run_types import RunRequest
from cornbot.core.session_types import Entry
from cornbot.db import sessions
from tests.support.model import Fail, Gate, Reply
from tests.support.waiting import eventually


def names(events):
    return [event.name for event in events]


async def ended(api, run_id):
    await api.stream(f"runs/{run_id}/stream")
    return await api.get(f"runs/{run_id}")


async def test_a_thread_remembers_and_every_answer_matches_the_schema(api, service, model):
    service.configure({"models": {"big": model.table("ollama", name="bigger")}})
    thread, other = await api.thread(model="big"), await api.thread()
    model.script(Reply("Noted", usage=(7, 2)))
    run = await api.ask(thread, "We leave on Friday\u2028\0", assistant_id="first")
    assert (run["status"], run["output"], run["model"]) == ("completed", "Noted", "big")
    assert run["usage"] == {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    assert run == await api.get(f"/api/v1/runs/{run['id']}")

    await api.ask(other, "When?")
    assert "Friday" not in model.last_request.text
    await api.ask(thread, "When?")
    assert "Friday" in model.last_request.text
    shown = await api.get(f"threads/{thread}")
    assert shown["messages"][0]["text"] == "We leave on Friday\u2028\0"
    assert shown["messages"][1] == {"id": "first", "role": "assistant", "text": "Noted"}
    assert [message["role"] for message in shown["messages"]] == ["user", "assistant"] * 2

    document = await api.get("/openapi.json")
    for path, method, body in (("/runs/wait", "post", run), ("/threads/{id}", "get", shown)):
        answer = document["paths"][f"/api/v2{path}"][method]["responses"]["200"]
        jsonschema.validate(body, document | answer["content"]["application/json"]["schema"])
    v1, v2 = ({p[7:] for p in document["paths"] if p.startswith(f"/api/v{n}")} for n in (1, 2))
    assert v1 == v2 > {"/events", "/runs/{id}/cancel"}


async def test_v1_streams_bare_messages_and_v2_their_envelopes(api, model):
    thread = await api.thread()
    model.script(Reply("Hel", "lo"))
    v2 = await api.stream("runs/stream", {"thread_id": thread, "input": "Hi"})
    start, delta, *_, done = v2
    assert names(v2) == ["start", "text.delta", "text.delta", "model.step", "done"]
    answer = (await api.get(f"threads/{thread}"))["messages"][-1]
    assert start.data == {"messageId": answer["id"], "runId": start.data["runId"]}
    assert done.data == {"status": "completed"}
    assert (delta.data["text"], delta.data["persistence"]) == ("Hel", "transient")

    v1 = await api.stream(f"/api/v1/runs/{start.data['runId']}/stream")
    assert [(event.id, event.name) for event in v1] == list(enumerate(names(v2)))
    assert [event.data for event in v1] == [e.data.get("payload", e.data) for e in v2]


async def test_a_client_that_leaves_does_not_stop_its_run(api, model):
    thread = await api.thread()
    model.default = Reply(gate := Gate(), "Done")
    waiting = asyncio.create_task(api.ask(await api.thread(), "Wait"))
    async with api.following("runs/stream", {"thread_id": thread, "input": "Hi"}) as stream:
        run_id = (await anext(stream)).data["runId"]
        await gate.reached(2)
    waiting.cancel()
    for route in ("runs", "runs/wait"):
        status, body = await api.call("POST", route, json={"thread_id": thread, "input": "Again"})
        assert (status, body["error"]["code"]) == (409, "conflict")
    gate.open()
    assert (await ended(api, run_id))["output"] == "Done"
    await model.until(lambda: not model.in_flight)
    assert [request.disconnected for request in model.requests] == [False, False]


async def test_a_cancel_closes_the_models_connection_and_frees_the_thread(api, model):
    thread = await api.thread()
    model.script(Reply("Once upon", gate := Gate()))
    run = await api.post("runs", thread_id=thread, input="A story")
    assert run["status"] in ("queued", "in_progress")
    await gate.reached()
    assert (await api.post(f"runs/{run['id']}/cancel"))["status"] == "cancelling"
    assert (await ended(api, run["id"]))["status"] == "cancelled"
    await model.until(lambda: model.last_request.disconnected)

    later = await api.ask(thread, "Shorter")
    assert (await api.post(f"runs/{later['id']}/cancel"))["status"] == "completed"


async def test_a_request_with_an_assistant_id_is_safe_to_repeat(api, service, model):
    thread = await api.thread()
    model.script(Fail(400, "no credit"))
    failed = await api.ask(thread, "Hi", assistant_id="a1")
    assert failed["status"] == "failed"
    assert "no credit" in failed["error"]["message"]
    model.script(Reply("You sa", Fail(400, "no credit")))
    service.configure({"models": {"default": {"retries": 0}}})
    assert (await api.ask(thread, "Hi", assistant_id="a1"))["output"] == "You sa"
    run = await api.ask(thread, "Hi", assistant_id="a1")
    assert run["output"] == "You said: Hi"
    again = {"thread_id": thread, "input": "Hi", "assistant_id": "a1"}
    assert run == await api.post("runs", **again) == await api.post("runs/wait", **again)
    assert (await api.stream("runs/stream", again))[0].data["runId"] == run["id"]
    assert len(model.requests) == 3

    async def refused(text):
        body = {"thread_id": thread, "input": text, "assistant_id": "a1"}
        status, answer = await api.call("POST", "runs", json=body)
        return (status, answer["error"]["code"]) == (409, "assistant_id_in_use")

    assert await refused("Something else")
    await api.ask(thread, "More")
    assert await refused("Hi")
    texts = [message["text"] for message in (await api.get(f"threads/{thread}"))["messages"]]
    assert texts == ["Hi", "You said: Hi", "More", "You said: More"]


async def test_quiet_streams_are_kept_alive_and_let_go_when_the_client_does(
    api, model, monkeypatch
):
    monkeypatch.setattr(sse, "KEEP_ALIVE_S", 0.05)
    model.script(gate := Gate())
    run = await api.post("runs", thread_id=await api.thread(), input="Hi")
    await gate.reached()
    tasks = asyncio.all_tasks()
    for path in ("events", f"runs/{run['id']}/stream?last_seq=0"):
        async with api.request("GET", path) as response:
            assert await response.content.readline() == b": keep-alive\n"
    await eventually(lambda: asyncio.all_tasks() <= tasks)


async def test_a_rooms_run_can_be_read_but_is_approved_in_the_room(api, service):
    await service.env.db.write(lambda tx: sessions.ensure(tx, "!room", "!room"))
    run = await service.runtime.start(RunRequest("!room", (Entry("$hi", "user", "Hi"),))).ended()
    assert (await api.get(f"runs/{run.id}"))["status"] == "completed"
    status, body = await api.call("GET", f"runs/{run.id}/approvals")
    assert status == 404 and "approve it in the room" in body["error"]["message"]
