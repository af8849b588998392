"""State that an earlier release wrote is opened by this one, which carries on from it.

Each test runs the release's own code, taken from git, to write that state.
"""

import io
import os
import shutil
import subprocess
import tarfile

import psycopg
import pytest

from tests.conftest import BOTS
from tests.support.bot import REPOSITORY
from tests.support.cluster import Worker
from tests.support.feature_steps import feature_steps
from tests.support.model import Gate
from tests.support.waiting import eventually

RELEASES = {"0.1.0": "3c90578"}
THIS_VERSION = {"PYTHONPATH": str(REPOSITORY)}


@pytest.fixture(params=RELEASES)
def release(request, tmp_path):
    """The environment in which a bot runs that release."""
    command = ["git", "-C", REPOSITORY, "archive", RELEASES[request.param], "cornbot"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("This needs a clone with the project's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "release", filter="data")
    return {"PYTHONPATH": str(tmp_path / "release")}


async def test_a_state_folder_and_a_backup_carry_on(release, new_bot, alice, model, tmp_path):
    bot = await new_bot(env=release)
    room = await alice.room(bot, encrypted=True)
    trip, recipe, busy = [await room.thread() for _ in range(3)]
    await room.ask("!remember I am vegetarian")
    await trip.ask("!system Answer like a sailor")
    await trip.ask("We leave on Friday")
    for step in feature_steps("before_upgrade"):
        await step(trip, model)
    await recipe.ask("The cake needs saffron")
    await recipe.ask("!clear")
    backup = await bot.cli("backup", tmp_path / "backup")
    assert backup.returncode == 0, backup.stderr

    # One question is with the model, and other kinds of work wait behind it.
    typo = await busy.say("My bike is gren")
    await busy.answer_to(typo)
    model.script(gate := Gate())
    waiting = [await busy.say("This one is with the model")]
    await gate.reached()
    await busy.edit(typo, "My bike is green")
    waiting.append(await busy.upload(b"The gate code is 4711", "code.txt", "text/plain"))
    waiting.append(await busy.say("!model"))
    waiting.append(await busy.say("Is it a nice colour?", reply_to=typo))
    # This command does not wait, so its answer shows that all the others are in the queue.
    await busy.ask("!status")
    await bot.kill()
    gate.open()
    devices = await alice.request("POST", "keys", "query", body={"device_keys": {bot.user_id: []}})

    async def check_what_it_remembers():
        assert (await trip.ask("When do we leave?")).encrypted
        assert "We leave on Friday" in model.last_request.text
        assert "like a sailor" in model.last_request.system
        assert "vegetarian" in model.last_request.system
        for step in feature_steps("after_upgrade"):
            await step(room)
        assert "cake needs" in (await room.ask("!recall saffron")).text
        for question in waiting:
            assert len(await busy.answers_to(question)) == 1

    bot.env |= THIS_VERSION
    await bot.start()
    await busy.answer_to(waiting[-1])
    for words in ("My bike is green", "This one is with the model", "4711", "nice colour"):
        assert words in model.last_request.text
    assert ("user", "My bike is gren") not in model.last_request.dialogue
    await check_what_it_remembers()
    await recipe.ask("!undo")
    await recipe.ask("What else does it need?")
    assert "saffron" in model.last_request.text

    # Memory is off until someone turns it on, and then takes in what the release had stored.
    await (await room.thread()).ask("Which day do we leave?")
    assert "Friday" not in model.last_request.text and "memory" not in model.last_request.system
    assert "found nothing" in (await room.ask("!recall Friday")).text
    assert "earlier conversations" in (await room.ask("!memory on")).text
    await (await room.thread()).ask("Which day do we leave, and what is the gate code?")
    assert "We leave on Friday" in model.last_request.context
    assert "The gate code is 4711" in model.last_request.context
    now = await alice.request("POST", "keys", "query", body={"device_keys": {bot.user_id: []}})
    assert (now["device_keys"], now["master_keys"]) == (
        devices["device_keys"],
        devices["master_keys"],
    )
    assert await bot.stop() == 0

    shutil.rmtree(bot.state)
    restored = await bot.cli("restore", tmp_path / "backup")
    assert restored.returncode == 0, restored.stderr
    await bot.start()
    await busy.ask("Are you back?")
    await check_what_it_remembers()


async def test_a_job_that_waits_in_postgresql_is_run(
    release, new_bot, alice, model, database_url, request
):
    storage = {"database_url": database_url, "lease_s": 6}
    gateway = await new_bot({"storage": storage}, env=release)
    room = await alice.room(gateway)
    question = await room.say("No worker is running yet")

    def waiting_jobs():
        with psycopg.connect(database_url) as connection:
            return connection.execute("SELECT id FROM procrastinate_jobs").fetchall()

    await eventually(waiting_jobs)
    await gateway.kill()

    # With no gateway running, only the stored job can make the worker call the model.
    gateway.env |= THIS_VERSION
    worker = Worker(gateway, "new")
    request.node.stash[BOTS].append(worker)
    await worker.start()
    await eventually(lambda: model.requests and not waiting_jobs())

    await gateway.start()
    assert "No worker is running yet" in (await room.answer_to(question)).text
    await room.ask("And now?")
    assert len(await room.answers_to(question)) == 1
    assert len(model.requests) == 2
