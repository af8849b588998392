"""`cornbot demo`, fed from a pipe or a terminal."""

import asyncio
import os
import re
import signal
import socket
import sys
from pathlib import Path

import aiohttp
import pytest

from tests.support.bot import ENVIRONMENT
from tests.support.model import Gate, Reply
from tests.support.waiting import DEADLINE, eventually

TINY_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def no_ollama():
    """An address where nothing listens, so that the machine's own Ollama is left alone."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
async def demo(tmp_path):
    started = []

    async def start(ollama_host, *arguments, stdin=asyncio.subprocess.PIPE):
        env = {**ENVIRONMENT, "OLLAMA_HOST": ollama_host, "TMPDIR": str(tmp_path)}
        process = await asyncio.create_subprocess_exec(
            *[sys.executable, "-m", "cornbot", "demo", *arguments],
            env={**os.environ, **env, "CORNBOT_LOG_LEVEL": "warning"},
            stdin=stdin,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if process.returncode is None:
            process.terminate()
            await process.communicate()


def processes_using(folder):
    """Every child of the demo inherits its TMPDIR."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"TMPDIR={folder}\0".encode() in environment.read_bytes():
                found.append(environment.parent.name)
        except OSError:
            continue
    return found


@pytest.mark.timeout(900)
@pytest.mark.usefixtures("model_cache")
async def test_a_real_model_answers_in_a_thread_and_nothing_is_left(demo, no_ollama, tmp_path):
    process = await demo(no_ollama, "--model", TINY_MODEL)
    output = (await process.communicate(b"What is the capital of France?\n"))[0].decode()

    assert process.returncode == 0, output
    assert "Paris" in output.partition("cornbot, in thread 1:")[2], output
    assert list(tmp_path.iterdir()) == []
    assert processes_using(tmp_path) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
async def test_threads_are_started_and_switched_on_a_running_ollama(demo, model, tmp_path):
    process = await demo(model.url)
    lines = ["We leave on Friday", "/thread I owe 40", "/switch 9", "/switch 1", "x" * 70_000]
    process.stdin.write("\r\n".join([*lines, "When? \x1b[2J", "/threads", ""]).encode())
    output = (await process.stdout.readuntil(b"> /threads\n* 1  We leave on Friday")).decode()

    assert "cornbot, in thread 2: You said: I owe 40" in output
    assert "/switch takes a thread's number" in output
    assert "That was not sent" in output
    assert "cornbot, in thread 1: You said: When?" in output
    assert "\x1b" not in output
    assert "Friday" in model.last_request.text
    assert "I owe 40" not in model.last_request.text

    url, user, password = re.search(
        r"Homeserver +(\S+)\s+User +(\S+)\s+Password +(\S+)", output
    ).groups()
    login = {"type": "m.login.password", "user": user, "password": password}
    async with aiohttp.request("POST", f"{url}/_matrix/client/v3/login", json=login) as response:
        assert response.status == 200

    assert len(processes_using(tmp_path)) == 3
    process.send_signal(signal.SIGKILL)
    await eventually(lambda: not processes_using(tmp_path))


async def test_ctrl_c_stops_an_answer_and_only_a_question_opens_a_thread(demo, model, cleanup):
    keyboard, terminal = os.openpty()
    for end in (keyboard, terminal):
        cleanup.callback(os.close, end)
    process = await demo(model.url, stdin=terminal)
    await process.stdout.readuntil(b"thread 1> ")
    model.default = Reply(gate := Gate(), "Too late")
    os.write(keyboard, b"/help\n/etc/hosts is empty\n/threads\n/quit\n")
    await gate.reached()

    process.send_signal(signal.SIGINT)

    output = (await asyncio.wait_for(process.communicate(), DEADLINE))[0].decode()
    assert "cornbot, in thread 1: Stopped." in output
    assert "* 1  /etc/hosts is empty" in output
    assert process.returncode == 0


async def test_an_unknown_model_is_refused_with_those_at_hand(demo, model):
    process = await demo(model.url, "--model", "lama")
    output = (await process.communicate())[0].decode()

    assert process.returncode == 2
    assert "--model lama" in output
    assert "has: scripted" in output
