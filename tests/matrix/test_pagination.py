import asyncio

from hypothesis import given
from hypothesis import strategies as st

from cornbot.matrix.pagination import room_pages

RUNS = st.lists(st.tuples(st.sampled_from(["wanted", "other"]), st.integers(1, 250)), max_size=6)


@given(runs=RUNS, filters_last=st.booleans())
def test_every_matching_event_comes_once_and_in_order(runs, filters_last):
    kinds = [kind for kind, count in runs for _ in range(count)]
    timeline = [{"type": kind, "at": at} for at, kind in enumerate(kinds)]

    async def get_messages(query):
        def matching(events):
            return [each for each in events if not query["filter"] or each["type"] == "wanted"]

        rest = timeline[int(query["from"] or 0) :]
        page = (rest if filters_last else matching(rest))[: query["limit"]]
        chunk = matching(page)
        return {"chunk": chunk, "end": str(page[-1]["at"] + 1)} if chunk else {"chunk": []}

    async def read():
        pages = room_pages(get_messages, {"types": ["wanted"]})
        return [each async for page in pages for each in page if each["type"] == "wanted"]

    assert asyncio.run(read()) == [each for each in timeline if each["type"] == "wanted"]
