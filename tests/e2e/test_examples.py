"""Both example packages, installed beside cornbot into an empty environment."""

import sys

import pytest

from cornbot.demo.child_process import Process
from tests.support.api import Api
from tests.support.bot import REPOSITORY
from tests.support.bytecode import copy_bytecode
from tests.support.model import Call, Fail

# The releases that were seen to connect to nothing but the model's address.
SDKS = ["claude-agent-sdk==0.2.205", "pydantic-ai-slim==2.82.0"]


async def install(folder):
    examples = [REPOSITORY / "examples" / name for name in ("claude-agent", "pydantic-ai")]
    uv = [sys.executable, "-m", "uv", "--quiet"]
    for command in (
        ["venv", "--python", sys.executable, folder],
        [
            "pip",
            "install",
            "--python",
            folder,
            "--refresh-package",
            "cornbot",
            REPOSITORY,
            *examples,
            *SDKS,
        ],
    ):
        await Process("uv", [*uv, *command], folder.parent / "uv.log").finish()
    copy_bytecode(folder)


@pytest.mark.timeout(900)
async def test_both_agents_answer_in_threads(new_bot, alice, model, new_proxy, tmp_path, cleanup):
    await install(tmp_path / "clean")
    api = await cleanup.enter_async_context(Api())
    models = {
        "pydantic": model.table("openai") | {"provider": "pydantic-ai"},
        "claude": model.table("anthropic", name="claude-sonnet-4-6") | {"provider": "claude-agent"},
    }
    workspaces = {"notes": {"path": "notes", "allow": ["write_file"]}}
    config = {"models": models, "http": api.table, "workspaces": workspaces}
    bot = await new_bot(config, start=False)
    # The SDKs get nothing of this machine's environment, and any other request would end here.
    elsewhere = await new_proxy(model.url)
    environment = {
        "PATH": "/usr/bin:/bin",
        "HOME": tmp_path,
        "HTTP_PROXY": elsewhere.url,
        "HTTPS_PROXY": elsewhere.url,
        "NO_PROXY": "127.0.0.1,localhost",
    }
    command = ["env", "-i", *(f"{name}={value}" for name, value in environment.items())]
    command += [tmp_path / "clean/bin/cornbot", "run", "--config", bot.config_file]
    bot.process = Process("cornbot", command, bot.folder / "cornbot.log", cwd=bot.folder)
    await bot.ready()
    room = await alice.room(bot)

    for label, protocol, fact in (("pydantic", 2, "Friday"), ("claude", 1, "Sunday")):
        thread = await room.thread(f"/model {label}")
        model.script("Noted.", "A wrong guess.", f"On {fact}.")
        assert (await thread.ask(f"We leave on {fact}")).text == "Noted."
        assert (await thread.ask("Where to?")).text == "A wrong guess."
        await thread.ask("/undo")
        assert (await thread.ask("When?")).text == f"On {fact}."
        dialogue = model.last_request.dialogue
        assert [text for role, text in dialogue if role == "assistant"] == ["Noted."]
        assert any(fact in text for _, text in dialogue)
        assert label == "pydantic" or "Friday" not in str(dialogue)

        model.script("Hello.")
        request = {"thread_id": await api.thread(model=label), "input": "Hi"}
        start, *messages, _ = await api.stream("runs/stream", request)
        assert {message.data["protocol"] for message in messages} == {protocol}
        run = await api.get(f"runs/{start.data['runId']}")
        assert (run["status"], run["output"]) == ("completed", "Hello.")
        assert run["usage"]["total_tokens"] > 0

    # Starting over would repeat the write, under a new id.
    model.script(Call("write_file", {"path": "a.md", "content": "milk"}), Fail(429))
    before = len(model.requests)
    thread = await api.thread(model="pydantic", workspace="notes")
    for cause in "HTTP 429", "after it had used a tool":
        run = await api.ask(thread, "Note milk", assistant_id="milk")
        assert cause in run["error"]["message"]
        assert len(model.requests) == before + 2
    assert (bot.folder / "notes/a.md").read_text() == "milk"
    assert not model.rejections
    assert not elsewhere.seen(".*")
    assert await bot.stop() == 0
