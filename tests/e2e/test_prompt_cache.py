"""What the whole daemon sends to Anthropic, which caches only a prefix that does not change."""


async def test_each_request_in_a_room_extends_the_one_before(new_bot, alice, model):
    room = await alice.room(await new_bot({"models": {"default": model.table("anthropic")}}))
    for question in ("One", "Two", "Three"):
        await room.ask(question)
    *earlier, last = (request.body for request in model.requests)
    assert len(earlier) == 2
    assert last["tools"]
    for body in earlier:
        assert body == last | {"messages": last["messages"][: len(body["messages"])]}
