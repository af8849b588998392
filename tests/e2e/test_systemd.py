"""The units are sound and tight, and the daemon speaks to a real notify socket."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from cornbot.core.clock import Clock
from cornbot.core.health import Health
from cornbot.daemon.service_runner import run_as_service
from tests.support.clock import SkippingClock
from tests.support.model import Gate, Reply
from tests.support.waiting import DEADLINE, eventually

UNITS = Path(__file__).parents[2] / "systemd"


class Manager:
    """systemd's end of the notify socket."""

    def __init__(self, channel):
        self._channel = channel
        self.heard = []
        self.env = {"NOTIFY_SOCKET": channel.getsockname(), "WATCHDOG_USEC": "300000"}

    def receive(self):
        fields = self._channel.recv(4096).decode().split("\n")
        self.heard.append(dict(field.split("=", 1) for field in fields))

    async def hears(self, name, value="1"):
        """Forgets everything up to that message."""
        found = await eventually(lambda: [m for m in self.heard if value in m.get(name, "")])
        del self.heard[: self.heard.index(found[0]) + 1]
        return found[0]

    async def next(self, count):
        self.heard.clear()
        await eventually(lambda: len(self.heard) >= count)
        return {name for message in self.heard for name in message}


@pytest.fixture
async def manager():
    loop = asyncio.get_running_loop()
    # A test's own folder is too deep for a socket's name.
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel,
    ):
        channel.bind(f"{folder}/notify")
        manager = Manager(channel)
        loop.add_reader(channel, manager.receive)
        yield manager
        loop.remove_reader(channel)


def test_the_units_verify_cleanly_and_are_tight(tmp_path, program):
    def analyze(*arguments):
        done = subprocess.run(
            [program("systemd-analyze"), *arguments],
            env={**os.environ, "XDG_RUNTIME_DIR": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def exposure():
        assert analyze("verify", unit) == ""
        return float(
            re.search(r"service: (\d+\.\d)", analyze("security", "--offline=true", unit))[1]
        )

    unit = shutil.copy(UNITS / "cornbot.service", tmp_path)
    assert exposure() <= 1.3
    (tmp_path / "cornbot.service.d").mkdir()
    shutil.copy(UNITS / "workspace-shell.conf", tmp_path / "cornbot.service.d")
    assert 1.3 < exposure() < 3.0
    unit = shutil.copy(UNITS / "cornbot-worker@.service", tmp_path / "cornbot-worker@one.service")
    assert exposure() <= 1.3
    assert analyze("--user", "verify", UNITS / "user/cornbot.service") == ""


@pytest.mark.parametrize(
    "name", ["cornbot.service", "cornbot-worker@.service", "user/cornbot.service"]
)
def test_every_unit_outlives_a_child_killed_for_memory_and_reads_variables(name):
    unit = (UNITS / name).read_text()
    assert "\nOOMPolicy=continue\n" in unit
    [file] = re.findall(r"(?m)^EnvironmentFile=-(.*)", unit)
    assert file.replace("%E", "~/.config") in (UNITS.parent / "docs/deployment.md").read_text()


def test_a_worker_s_home_is_a_folder_that_it_can_write_to():
    unit = (UNITS / "cornbot-worker@.service").read_text()
    [state] = re.findall(r"(?m)^StateDirectory=(.*)", unit)
    assert re.findall(r"(?m)^Environment=HOME=(.*)", unit) == [f"%S/{state}"]


async def test_a_service_from_start_to_stop(new_bot, new_person, model, proxy, manager, tmp_path):
    env = {**manager.env, "CREDENTIALS_DIRECTORY": str(tmp_path)}
    bot = await new_bot({"matrix": {"password": None}}, start=False, env=env)
    (tmp_path / "credentials_matrix.password").write_text(bot.account.password + "\n")

    outage = proxy.inject(".*", status=502, times=None)
    await bot.start(wait=False)
    await eventually(lambda: outage.hits)
    assert await manager.next(3) == {"STATUS", "EXTEND_TIMEOUT_USEC"}
    outage.lift()
    assert "Connected" in (await manager.hears("READY"))["STATUS"]
    await manager.hears("WATCHDOG")

    carol = await new_person("carol")
    bot.reload(
        {
            "chat": {"system_prompt": "Speak like a farmer."},
            "models": {"default": {"name": "newer"}},
            "access": {"users": [carol.user_id]},
        }
    )
    await manager.hears("RELOADING")
    await manager.hears("READY")
    bot.reload({"chat": {"system_prompt": "Never used.", "straem": False}})
    await manager.hears("RELOADING")
    assert "old settings" in (await manager.hears("READY"))["STATUS"]
    assert 'chat.straem is not a setting. Did you mean "stream"?' in bot.log

    room = await carol.room(bot)
    model.script(Reply(gate := Gate(), "Howdy."))
    question = await room.say("Hello")
    await gate.reached()
    assert "farmer" in model.last_request.system
    assert model.last_request.model == "newer"
    stopped = asyncio.create_task(bot.stop())
    await manager.hears("STOPPING")
    gate.open()
    assert await stopped == 0
    assert [answer.text for answer in await room.answers_to(question)] == ["Howdy."]


async def test_the_watchdog_is_fed_only_while_the_sync_loop_turns(manager, monkeypatch):
    class Stalling:
        def __init__(self):
            self.ready, self.ended = asyncio.Event(), asyncio.Event()
            self.health, self.turning = self, True
            self.alive, self.describe = lambda: self.turning, lambda: "Line one\nREADY=1"

        async def run(self):
            self.ready.set()
            await self.ended.wait()

    for name, value in manager.env.items():
        monkeypatch.setenv(name, value)
    # The service would leave this process deaf to signals, and its children too.
    monkeypatch.setattr("signal.signal", lambda *_: None)
    service = Stalling()
    running = asyncio.create_task(run_as_service(service, None, Clock()))
    await manager.hears("WATCHDOG")
    service.turning = False
    await manager.next(1)
    assert await manager.next(4) == {"STATUS"}
    service.turning = True
    await manager.hears("WATCHDOG")
    service.ended.set()
    await running


async def test_a_long_wait_at_the_start_does_not_hold_up_the_boot(manager, monkeypatch):
    class Waiting:
        def __init__(self):
            self.ready, self.ended, self.health = asyncio.Event(), asyncio.Event(), Health(clock)
            self.health.lost("connection refused")
            self.run = self.ended.wait

    for name, value in manager.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    clock = SkippingClock()
    service = Waiting()
    running = asyncio.create_task(run_as_service(service, None, clock))
    assert "READY" not in await manager.next(2)
    clock.skipped = 20
    assert {"READY", "WATCHDOG"} <= await manager.next(4)
    assert "Waiting for the homeserver" in (await manager.hears("READY"))["STATUS"]
    service.ended.set()
    await running
