"""The manual's own commands, on a booted Debian. `make test-systemd` runs this file, as root.

Its name keeps it out of `make test`. Synapse, the model and PostgreSQL run outside the container.
"""

import asyncio
import os

import pytest

from tests.booted.machine import Machine
from tests.features.workspaces.harness import mcp_json
from tests.support.model import Call, Gate, Reply
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(1800)

CONFIG = "/etc/cornbot/config.toml"
WORKSPACE = '[workspaces.notes]\npath = "/srv/cornbot/notes"\nrooms = ["*"]\nallow = ["*"]\n'
TIME = {"command": "uvx", "args": ["mcp-server-time", "--local-timezone", "${ZONE}"]}


@pytest.fixture
async def machine(tmp_path, program):
    assert os.geteuid() == 0, "Booting a container takes root."
    for name in ("debootstrap", "systemd-nspawn"):
        program(name)
    machine = Machine(tmp_path)
    await asyncio.to_thread(machine.create)
    try:
        await machine.boot()
        await machine.run("update-ca-certificates && apt-get update")
        yield machine
        print((await machine.journal())[-12_000:])
    finally:
        await machine.shut_down()


def init_answers(account, homeserver, operator, model):
    matrix = [account.user_id, homeserver, account.password, operator.user_id, ""]
    return "\n".join([*matrix, "openai", "scripted", f"{model.url}/v1", "dummy-key", "no", ""])


async def room_with(person, account):
    room = await person.room(account.user_id, encrypted=True)
    await room.wait_for_member(account)
    return room


async def use_tool(room, model, name, **arguments):
    model.script(Reply(Call(name, arguments)))
    await room.answer_to(await room.say(f"Use {name}"), timeout=300)
    [result] = model.last_request.results
    return result.text


async def add_workspace(machine):
    await machine.follow("deployment.md", "pip install uv")
    await machine.run("install -d -o cornbot /srv/cornbot/notes")
    machine.write("/srv/cornbot/notes/.mcp.json", mcp_json(time=TIME))


async def check_tools(room, model, machine):
    """uvx installs and starts a server, and the shell works inside its walls."""
    times = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "21:00" in await use_tool(room, model, "time__convert_time", **times)
    assert "Asia/Seoul" in str(model.last_request.tools["time__convert_time"])
    command = "id -un > who; ls /etc/cornbot /var/lib /run/credentials; env; touch /usr/x"
    seen = await use_tool(room, model, "shell", command=command)
    assert machine.read("/srv/cornbot/notes/who") == "cornbot\n"
    assert seen.count("No such file") == 3 and "Read-only" in seen and "Seoul" not in seen


async def test_the_system_service(machine, account, alice, model, proxy):
    answers = init_answers(account, proxy.url, alice, model)
    await machine.follow("deployment.md", "init --config", answers=answers)
    room = await room_with(alice, account)
    assert (await room.ask("Hello")).text == "You said: Hello"
    assert "All is well" in await machine.run("cornbot doctor")

    # The secrets reach the service, whose user cannot read their files.
    assert model.last_request.headers["authorization"] == "Bearer dummy-key"
    await machine.run("cat /etc/cornbot/credentials/matrix.password", user="cornbot", status=1)
    for text in (machine.read(CONFIG), await machine.journal()):
        assert account.password not in text and "dummy-key" not in text

    # A reload, then one that is refused, in the same process.
    pid, good = await machine.show("cornbot", "MainPID"), machine.read(CONFIG)
    await machine.run(f"echo 'chat.system_prompt = \"Farmer.\"' | cat - {CONFIG} > /root/new")
    await machine.run(f"cat /root/new > {CONFIG} && systemctl reload cornbot")
    await eventually(lambda: journal_has(machine, "Reloaded"))
    await machine.run(f"echo nonsense >> {CONFIG} && systemctl reload cornbot")
    await machine.until("cornbot", "StatusText", "old settings")
    await room.ask("Again")
    assert "Farmer." in model.last_request.system
    assert await machine.show("cornbot", "MainPID") == pid

    # That file stops a start for good.
    await machine.run("systemctl restart cornbot", status=1)
    assert await machine.show("cornbot", "ExecMainStatus") == "2"
    assert await machine.show("cornbot", "SubState") == "failed"
    await machine.run(f"cat > {CONFIG} && systemctl start cornbot", input=good)

    # kill -9 in the middle of an answer.
    model.script(Reply(gate := Gate(), "Lost."))
    asked = await room.say("Still there?")
    await gate.reached()
    await machine.run(f"kill -9 {await machine.show('cornbot', 'MainPID')}")
    await room.answer_to(asked)
    assert [m.text for m in await room.answers_to(asked)] == ["You said: Still there?"]
    assert await machine.show("cornbot", "NRestarts") == "1"

    # The watchdog, shortened from two minutes, ends a frozen process.
    machine.write("/etc/systemd/system/cornbot.service.d/quick.conf", "[Service]\nWatchdogSec=15")
    await machine.run("systemctl daemon-reload && systemctl restart cornbot")
    fed = await machine.show("cornbot", "WatchdogTimestampMonotonic")

    async def is_fed_again():
        return await machine.show("cornbot", "WatchdogTimestampMonotonic") != fed

    await eventually(is_fed_again)
    await machine.run(f"kill -STOP {await machine.show('cornbot', 'MainPID')}")
    assert (await room.answer_to(await room.say("Frozen?"), 180)).text == "You said: Frozen?"
    assert await journal_has(machine, "Watchdog timeout")
    await machine.run("rm /etc/systemd/system/cornbot.service.d/quick.conf")

    # A workspace. The doctor names what is missing at each step.
    await add_workspace(machine)
    await machine.run(f"cat >> {CONFIG}", input=f"{WORKSPACE}connect_timeout_s = 240\n")
    findings = await machine.run("ZONE=UTC cornbot doctor", status=1)
    assert "ZONE is not set" in findings and "drop-in is missing" in findings
    machine.write("/etc/cornbot/environment", "ZONE=Asia/Seoul\n", 0o600)
    await machine.follow("deployment.md", "workspace-shell.conf")
    await machine.uncover_proc("cornbot")
    assert "All is well" in await machine.run("cornbot doctor")
    await check_tools(room, model, machine)
    assert await machine.show("cornbot", "OOMPolicy") == "continue"

    # A backup and a restore, as root.
    await machine.run("systemctl stop cornbot")
    assert await machine.show("cornbot", "Result") == "success"
    await machine.run("cornbot backup /var/backups/cornbot.tar.gz")
    await machine.run("cornbot restore --replace /var/backups/cornbot.tar.gz")

    # The machine boots while the homeserver is down.
    await machine.shut_down()
    outage = proxy.inject(".*", status=502, times=None)
    await machine.boot()
    assert await machine.show("cornbot", "ActiveState") == "active"
    await machine.until("cornbot", "StatusText", "Waiting for the homeserver")
    asked = await room.say("Back?")
    outage.lift()
    assert (await room.answer_to(asked, 300)).text == "You said: Back?"
    assert await machine.show("cornbot", "NRestarts") == "0"


async def journal_has(machine, words):
    return words in await machine.journal()


async def test_a_worker(machine, new_bot, alice, model, postgres):
    url = postgres.create()
    notes = {"path": "/srv/cornbot/notes", "rooms": ["*"], "allow": ["*"], "worker": "one"}
    notes["connect_timeout_s"] = 240
    gateway = await new_bot({"storage": {"database_url": url}, "workspaces": {"notes": notes}})
    settings = gateway.config_file.read_text().splitlines()
    shared = [line for line in settings if not line.startswith(("password", "database_url"))]
    machine.write("/etc/cornbot/worker.toml", "\n".join(shared))
    machine.write("/etc/cornbot/worker-credentials/storage.database_url", url, 0o600)
    machine.write("/etc/cornbot/worker-environment", "ZONE=Asia/Seoul\n", 0o600)
    await machine.follow("cluster.md", "enable --now cornbot-worker")
    await machine.run("ls /etc/cornbot/worker-credentials", user="cornbot", status=2)
    await add_workspace(machine)
    doctor = "cornbot doctor --worker --config /etc/cornbot/worker.toml"
    assert "drop-in is missing" in await machine.run(doctor, status=1)
    await machine.follow("cluster.md", "workspace-shell.conf")
    await machine.uncover_proc("cornbot-worker@one")
    await machine.run(doctor)
    room = await alice.room(gateway)
    await check_tools(room, model, machine)

    await machine.run(f"kill -9 {await machine.show('cornbot-worker@one', 'MainPID')}")
    assert (await room.answer_to(await room.say("Back?"), 300)).text == "You said: Back?"
    assert await machine.show("cornbot-worker@one", "NRestarts") == "1"


async def test_the_user_service(machine, account, alice, model, synapse):
    await machine.run("apt install python3-venv polkitd && useradd --create-home kim")
    answers = init_answers(account, synapse.url, alice, model)
    await machine.follow("deployment.md", "systemctl --user", answers=answers, user="kim")
    assert (await (await room_with(alice, account)).ask("Hello")).text == "You said: Hello"
