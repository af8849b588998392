import asyncio
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.fair_semaphore import FairSemaphore


@given(st.lists(st.tuples(st.sampled_from("abc") | st.integers(0, 9), st.booleans())))
def test_the_limits_hold_and_no_place_is_lost_to_a_cancellation(steps):
    async def play():
        limit, held, tasks = FairSemaphore(3, per_owner=2), Counter(), []

        async def hold(owner):
            async with limit.hold(owner):
                held[owner] += 1
                try:
                    await asyncio.Event().wait()
                finally:
                    held[owner] -= 1

        for step, pause in steps:
            if isinstance(step, str):
                tasks.append((step, asyncio.create_task(hold(step))))
            elif tasks:
                tasks.pop(step % len(tasks))[1].cancel()
            if pause:
                await asyncio.sleep(0)
            assert held.total() <= 3 and max(held.values(), default=0) <= 2
        for _ in range(2 * len(steps)):
            await asyncio.sleep(0)
        wanted = Counter(owner for owner, _ in tasks)
        assert held.total() == min(3, sum(min(count, 2) for count in wanted.values()))

    asyncio.run(play())


async def test_owners_take_turns():
    limit, order = FairSemaphore(1, per_owner=1), []

    async def hold(owner):
        async with limit.hold(owner):
            await asyncio.sleep(0)
            order.append(owner)

    await asyncio.gather(*map(hold, "aaabbc"))
    assert "".join(order) == "abcaba"


async def test_one_persons_many_turns_do_not_starve_anothers_one():
    slots = FairSemaphore(1)
    many, one = [slots.request("alice") for _ in range(20)], slots.request("bob")
    slots.release("alice", many[0])
    slots.release("alice", many[1])
    assert one.done()
    assert not many[2].done()


@given(st.integers(1, 3), st.lists(st.sampled_from("abc") | st.integers(0, 9)))
def test_slots_are_neither_overbooked_nor_left_idle(limit, acts):
    async def play():
        slots, held = FairSemaphore(limit), []
        for act in acts:
            if isinstance(act, str):
                held.append((act, slots.request(act)))
            elif held:
                slots.release(*held.pop(act % len(held)))
            assert sum(ticket.done() for _, ticket in held) == min(limit, len(held))

    asyncio.run(play())
