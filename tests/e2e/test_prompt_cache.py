"""What the whole daemon sends to Anthropic, which caches only a prefix that does not change."""


async def test_each_request_in_a_room_extends_the_one_before(new_bot, alice, model):
    room = await alice.room(await new_bot({"models": {"default": model.table("anthropic")}}))
    for question in ("One", "Two", "Three"):
        await room.ask(question)
    assert all(request.context for request in model.requests)
    *earlier, last = (request.body for request in model.requests)
    assert len(earlier) == 2
    assert last["tools"]
    for body in (earlier[1], last):
        # The newest message holds the time, so the cache is marked just before it.
        assert body["messages"][-2]["content"][-1].pop("cache_control") == {"type": "ephemeral"}
    for body in earlier:
        cached = body["messages"][:-1]
        assert body | {"messages": cached} == last | {"messages": last["messages"][: len(cached)]}
