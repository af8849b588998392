import base64
import json

import pytest

from cornbot.config.settings import ImageSettings
from cornbot.features.images.image_api_client import request_picture
from cornbot.media.openai_media_client import ServiceError
from tests.media.samples import picture
from tests.support.media_server import open_media_server


def answer(data):
    return {"text": json.dumps({"data": [{"b64_json": base64.b64encode(data).decode()}]})}


async def test_another_server_is_asked_for_base64_and_counts_without_reporting_tokens():
    async with open_media_server() as server:
        server.response = answer(picture(kind="JPEG"))
        settings = ImageSettings(**server.table("flux", size="512x512"))
        drawn = await request_picture(settings, "a fox", None, 10**6)
    assert (drawn.extension, drawn.usage["completion_tokens"]) == ("jpg", 1500)
    assert server.drawn == [
        {"model": "flux", "prompt": "a fox", "size": "512x512", "response_format": "b64_json"}
    ]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"text": '{"data": [{"url": "http://127.0.0.1:9/a.png"}]}'}, "sent no picture"),
        (answer(b"<svg></svg>"), "sent no picture"),
        (answer(bytes(20_000)), "limits.attachment_bytes"),
        ({"status": 400}, "another description"),
        ({"status": 500}, "Try again later"),
    ],
)
async def test_a_failure_names_its_cause_and_is_not_paid_for_twice(response, cause):
    async with open_media_server() as server:
        server.response = response
        with pytest.raises(ServiceError, match=cause):
            await request_picture(ImageSettings(**server.table("flux")), "a fox", None, 10_000)
    assert len(server.drawn) == 1
