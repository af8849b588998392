import asyncio

import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import DatabaseUnusable, LoginError
from cornbot.core.supervisor import supervise


class RecordingClock(Clock):
    def __init__(self):
        self.sleeps = []

    async def sleep(self, seconds):
        self.sleeps.append(seconds)


async def fail_in_a_group(error):
    async def fail():
        raise error

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(fail())


async def test_a_job_is_restarted_ever_more_slowly_until_it_returns(caplog):
    clock = RecordingClock()

    async def job():
        if not clock.sleeps:
            raise asyncio.CancelledError
        if len(clock.sleeps) < 10:
            await fail_in_a_group(ValueError("words from a chat"))

    await supervise(job, clock)
    assert clock.sleeps[:7] == sorted(clock.sleeps[:7]) and 45 <= clock.sleeps[-1] <= 60
    assert caplog.text.count("job failed") == 10
    assert "ValueError" in caplog.text and "words from a chat" not in caplog.text


@pytest.mark.parametrize("kind", [LoginError, DatabaseUnusable])
async def test_an_error_that_no_job_can_survive_is_raised(kind):
    with pytest.raises(ExceptionGroup) as raised:
        await supervise(lambda: fail_in_a_group(kind()), Clock())
    assert raised.group_contains(kind)
