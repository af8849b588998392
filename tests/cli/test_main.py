"""The program as a shell sees it: statuses, messages, completion and log lines."""

import logging
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from cornbot.cli import cornbot
from cornbot.cli.log_format import LineFormatter
from cornbot.core.log_context import log_context

ROOT = Path(__file__).parents[2]


def run(*arguments, **env):
    return subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT), **env},
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_a_wrong_configuration_exits_2_with_one_line(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text((ROOT / "config.example.toml").read_text().replace('= "ollama"', '= "olama"'))
    for command in ("check", "run"):
        done = run("-m", "cornbot", command, CORNBOT_CONFIG=str(path))
        [line] = done.stderr.splitlines()
        assert done.returncode == 2
        assert line.startswith(f"{path}:20: models.default.provider is ")
        assert line.endswith('Did you mean "ollama"?')


def test_the_version_and_a_wrong_command():
    assert run("-m", "cornbot", "--version").stdout == f"cornbot {version('cornbot')}\n"
    assert run("-m", "cornbot", "logs").returncode == 2


def test_completion_offers_the_commands_without_loading_them():
    asked = {"_CORNBOT_COMPLETE": "bash_complete", "COMP_WORDS": "cornbot r", "COMP_CWORD": "1"}
    done = run("-X", "importtime", "-m", "cornbot", **asked)
    assert {"plain,run", "plain,restore"} <= set(done.stdout.split())
    assert not {"pydantic", "aiohttp"} & set(done.stderr.split())
    assert "_CORNBOT_COMPLETE" in run("-m", "cornbot", "completion", "fish").stdout


def line(name, level, message, *arguments, error=None, journal=False):
    info = error and (type(error), error, error.__traceback__)
    record = logging.LogRecord(name, level, "where.py", 7, message, arguments, info)
    return LineFormatter(journal=journal).format(record)


def test_a_record_is_one_line_with_its_ids_and_priority():
    with log_context(run="run_1", session="!room\r$root"):
        logged = line("cornbot.chat", logging.WARNING, "Ignored %s", "a\n<0>b\x1b", journal=True)
    assert logged == r"<4>chat: Ignored a\n<0>b\x1b run=run_1 session=!room\r$root"


def test_what_libraries_and_exceptions_quote_stays_out_of_the_log():
    try:
        int("my secret")
    except ValueError as error:
        ours = line("cornbot.chat", logging.ERROR, "Failed", error=error)
        theirs = line("nio", logging.ERROR, "Bad event %s", "my secret", error=error)
    assert "secret" not in ours + theirs
    assert "ValueError at cli/test_main.py:" in ours
    assert "where.py:7" in theirs


def test_every_subcommand_that_is_defined_is_listed():
    sources = "".join(path.read_text() for path in (ROOT / "cornbot/cli").glob("*.py"))
    assert sorted(re.findall(r'@click.command\("?(.*?)"?\)', sources)) == sorted(cornbot.commands)
