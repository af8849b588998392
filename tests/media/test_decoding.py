import io
import struct

import pytest
from PIL import Image
from pypdf import PdfWriter

from cornbot.media import decoding, image_decoder
from cornbot.media.decoding import read_image, read_pdf
from cornbot.media.errors import UnreadableError
from cornbot.media.file_types import FileType, detect_file_type
from tests.media.samples import HEIC, pdf, picture


async def test_a_phone_photo_is_turned_upright_scaled_and_stripped_of_metadata():
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "SecretCamera"
    image = await read_image(picture((4000, 3000), "JPEG", exif=exif))
    assert image.media_type == "image/jpeg"
    assert Image.open(io.BytesIO(image.data)).size == (1176, 1568)
    assert b"SecretCamera" not in image.data


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (picture(mode="RGBA", colour=(0, 0, 0, 0)), (255, 255, 255)),
        (picture(mode="I;16", colour=0x8000), (128, 128, 128)),
        (picture(kind="WEBP", lossless=True), (255, 0, 0)),
        (picture(kind="AVIF"), (255, 0, 0)),
        (HEIC, (255, 0, 0)),
    ],
    ids=["transparent", "16-bit", "webp", "avif", "heic"],
)
async def test_a_picture_looks_to_the_model_as_it_does_to_a_person(data, shown):
    assert detect_file_type(data) is FileType.IMAGE
    pixel = Image.open(io.BytesIO((await read_image(data)).data)).getpixel((5, 5))
    assert pixel == pytest.approx(shown, abs=2)


def test_faulty_metadata_does_not_cost_the_picture():
    turned, resolution_as_text = (0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72")
    tags = struct.pack("<H" + "HHI4s" * 2 + "4x", 2, *turned, *resolution_as_text)
    for data, size in [
        (picture(kind="JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags), (48, 64)),
        (picture(exif=b"Exif\0\0nonsense here"), (64, 48)),
    ]:
        assert Image.open(io.BytesIO(image_decoder.convert(data))).size == size


def locked(password):
    writer, buffer = PdfWriter(clone_from=io.BytesIO(pdf("Rent is due"))), io.BytesIO()
    writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(buffer)
    return buffer.getvalue()


async def test_a_pdf_is_read_up_to_the_limit_also_when_it_forbids_copying():
    assert await read_pdf(pdf("One", "Two", "Three"), 32) == "[Page 1 of 3]\nOne\n\n[Page 2 of 3]\n"
    assert "Rent is due" in await read_pdf(locked(""), 1000)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: pdf("Cut")[:90], "damaged"),
        (lambda: pdf(""), "may be a scan"),
        (lambda: locked("secret"), "needs a password"),
        (lambda: pdf("Bomb", padding=b" " * 100_000_000), "unpacks to more"),
    ],
)
async def test_a_pdf_that_cannot_be_read_says_why(make, cause):
    with pytest.raises(UnreadableError, match=cause):
        await read_pdf(make(), 1000)


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("_SECONDS", 0.5, "longer than the limit"), ("_MEMORY", 2**27, "unpacks to more")],
)
async def test_a_pdf_of_endless_drawing_is_stopped(monkeypatch, limit, value, cause):
    monkeypatch.setattr(decoding, limit, value)
    with pytest.raises(UnreadableError, match=cause):
        await read_pdf(pdf("Busy", padding=b" q Q" * 15_000_000), 1000)
