"""Pictures that a tool returns."""

from cornbot.core.executor_types import Image, Tool, ToolResult
from tests.media.samples import picture
from tests.support.model import Call, Reply, Think


async def take_screenshot(call):
    return ToolResult("[a picture]", images=(Image("image/png", picture()),))


SCREENSHOT = Tool("screenshot", "Takes one", {"type": "object", "properties": {}}, take_screenshot)


async def test_a_model_sees_the_newest_pictures_during_that_answer(driver, model):
    driver.configure(vision=True, context_tokens=32_000)
    model.script(*[Reply(Think("Look."), Call("screenshot"))] * 6, "It is red.")
    answer = await driver.ask("What colour?", tools=[SCREENSHOT])
    assert answer.text == "It is red."
    assert [len(request.images) for request in model.requests] == [0, 1, 2, 3, 4, 4, 4]

    await driver.ask("What colour?", answer.stored, "Thanks", tools=[SCREENSHOT])
    assert not model.last_request.images and "[a picture]" in model.last_request.text
    assert not model.rejections


async def test_a_model_that_cannot_see_gets_the_text_alone(driver, model):
    driver.configure(vision=False)
    model.script(Reply(Call("screenshot")))
    assert (await driver.ask("What colour?", tools=[SCREENSHOT])).text == "Tools said: [a picture]"
    assert not model.last_request.images
