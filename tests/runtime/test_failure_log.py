"""What the log says about a run that failed."""

import pytest

from cornbot.core.errors import ModelError
from cornbot.core.run_types import RunRequest
from cornbot.core.session_types import Entry
from cornbot.db import sessions, usage
from tests.providers.conversation import open_conversation
from tests.support.model import Fail

ROOM, KIM = "!kitchen:localhost", "@kim:localhost"
PLACE = f"The run for {KIM} in {ROOM} failed"


async def ask_in_a_thread(chat):
    await chat.db.write(lambda tx: sessions.ensure(tx, "in-room", ROOM, "$root"))
    question = Entry("q", "user", "My secret")
    return await chat.runtime.run_turn(RunRequest("in-room", (question,), user=KIM))


@pytest.mark.parametrize("status", [400, 500])
async def test_a_servers_error_is_logged_without_its_quotation(tmp_path, model, caplog, status):
    model.default = Fail(status, "Cannot parse: My secret")
    models = {"first": model.table("openai", retries=0, fallback="second")}
    models["second"] = model.table("openai", retries=0)
    async with open_conversation(tmp_path, models) as chat:
        assert "My secret" in (await ask_in_a_thread(chat)).error
    [line] = [line for line in caplog.messages if PLACE in line]
    assert f"HTTP {status}" in line and "secret" not in caplog.text


async def test_a_budget_that_is_used_up_is_logged(tmp_path, model, caplog):
    models = {"default": model.table()}
    async with open_conversation(tmp_path, models, daily_tokens_per_user=5) as chat:
        spent = {"prompt_tokens": 9, "completion_tokens": 0, "total_tokens": 9}
        await chat.db.write(lambda tx: usage.add(tx, KIM, ROOM, "default", spent))
        await ask_in_a_thread(chat)
    assert any(PLACE in line and "daily_tokens_per_user" in line for line in caplog.messages)


async def test_an_installed_executors_message_stays_out_of_the_log(harness, caplog):
    async def executor(turn):
        raise ModelError(f"Cannot answer {turn.history[-1].text}")
        yield

    harness.executor = executor
    assert "My secret" in (await ask_in_a_thread(harness)).error
    assert PLACE in caplog.text and '"plugin" raised ModelError' in caplog.text
    assert "secret" not in caplog.text
