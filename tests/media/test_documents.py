"""Office documents, e-books, web pages and e-mails. Most skip the child process, for speed."""

import io
import zipfile
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.media import document_decoder
from cornbot.media.decoding import read_document
from cornbot.media.errors import UnreadableError
from cornbot.media.file_types import FileType, detect_file_type
from tests.media.samples import saved, zipped

pytestmark = pytest.mark.filterwarnings("ignore::bs4.XMLParsedAsHTMLWarning")
ODT = {"mimetype": "application/vnd.oasis.opendocument.text", "META-INF/manifest.xml": ""}
EPUB = {
    "META-INF/container.xml": '<c><rootfile full-path="book/content.opf"/></c>',
    "book/content.opf": '<p><item id="a" href="a%20b.xhtml"/><item id="z" href="../z.xhtml"/>'
    '<itemref idref="z"/><itemref idref="a"/></p>',
    "book/a b.xhtml": "<html><head><title/></head><body><p>Second</p></body></html>",
    "z.xhtml": "<html><body><p>First</p></body></html>",
}


def read(data, limit=10_000):
    assert detect_file_type(data) is FileType.DOCUMENT
    return document_decoder.convert(data, str(limit)).decode()


def assert_in_order(text, *parts):
    positions = [text.index(part) for part in parts]
    assert positions == sorted(positions)


@pytest.mark.parametrize("extension", ["docx", "odt", "html", "epub"])
def test_a_letter_keeps_its_text_and_order(extension):
    text = read(saved(f"letter.{extension}"))
    body = "We leave on Friday at 8:15.", "Grüße, привет & welcome!", "A raincoat", "A packed lunch"
    assert_in_order(text, "Trip to the zoo", *body, "| Coach | 12 € |", "Please reply by Monday.")
    assert "Unless it snows." in text and "<" not in text


@pytest.mark.parametrize("extension", ["docx", "odt"])
def test_a_letter_keeps_its_structure_and_header_but_not_deleted_text(extension):
    text = read(saved(f"letter.{extension}"))
    assert text.startswith("# Trip to the zoo") and "- A raincoat\n- A packed lunch" in text
    assert "Hillside Primary School" in text and "WITHDRAWN" not in text


@pytest.mark.parametrize("extension", ["xlsx", "ods", "xls"])
def test_a_spreadsheet_shows_every_sheet_with_dates_and_results(extension):
    assert read(saved(f"budget.{extension}")) == (
        '[Sheet: May]\nItem,Due,Amount\n"Rent, flat",2031-05-01,850\nCafé,2031-05-14,12.1\n'
        "Total,,862.1\n\n[Sheet: Notes]\nAsk about the deposit"
    )


@pytest.mark.parametrize("extension", ["pptx", "odp"])
def test_slides_keep_their_notes_groups_and_tables(extension):
    assert read(saved(f"talk.{extension}")) == (
        "[Slide 1]\n\nOur garden\n\n[Speaker notes]\n\nMention the bees\n\n[Slide 2]\n\n"
        "Tomatoes need sun\n\nBeans need poles\n\n| Item | Price |\n| --- | --- |\n| Coach | 12 € |"
    )


def test_a_book_is_read_in_the_order_of_its_spine():
    assert read(zipped(EPUB)) == "First\n\nSecond"


def test_a_page_is_read_in_its_declared_encoding_without_scripts():
    page = '<!DOCTYPE html><meta charset="koi8-r"><title>Счёт</title><script>run()</script><p>Да'
    assert read(page.encode("koi8-r")) == "Счёт\n\nДа"


def test_an_email_shows_its_headers_and_body_and_names_its_attachments():
    mail = EmailMessage()
    mail["From"], mail["Subject"], mail["X-Spam"] = "office@example.org", "Grüße", "noise"
    mail.set_content("<p>Pay <b>40</b> für Mai</p>", "html", charset="latin-1", cte="base64")
    mail.add_attachment(b"%PDF-", "application", "pdf", filename="bill.pdf")
    assert read(bytes(mail).replace(b"\n", b"\r\n")) == (
        "From: office@example.org\nSubject: Grüße\n\nPay **40** für Mai\n\n"
        "[Attached to the e-mail, and not read: bill.pdf]"
    )


@pytest.mark.parametrize("text", [b"From: home\nTo: work\n\nBy bus", b"<template><p/></template>"])
def test_text_that_only_resembles_a_document_stays_text(text):
    assert detect_file_type(text) is FileType.OTHER


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (saved("locked.docx"), "needs a password"),
        (saved("locked.odt"), "needs a password"),
        (saved("letter.doc"), "old Office"),
        (saved("letter.docx")[:3000], "damaged"),
        (zipped({"photos/a.txt": "Hello"}), "ZIP archive"),
        (zipped({**ODT, "content.xml": "<a><body/></a>"}), "holds no text"),
        (
            zipped({**EPUB, "META-INF/encryption.xml": '<e><CipherReference URI="z.xhtml"/></e>'}),
            "copy-protected",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_document_that_cannot_be_read_says_why(data, cause):
    with pytest.raises(UnreadableError, match=cause):
        read(data)


def test_a_zip_bomb_is_refused_before_it_is_unpacked():
    buffer = io.BytesIO(saved("letter.docx"))
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr("word/padding.xml", "")
        archive.getinfo("word/padding.xml").file_size = 2**30
    with pytest.raises(UnreadableError, match="limit of 512 MiB"):
        read(buffer.getvalue())


async def test_xml_that_unpacks_beyond_the_memory_limit_is_stopped():
    bomb = zipped({**ODT, "content.xml": b"<a><body>" + b'<p a="1"/>' * 3_000_000 + b"</body></a>"})
    with pytest.raises(UnreadableError, match="unpacks to more"):
        await read_document(bomb, 1000, memory=2**27)


@given(st.sampled_from(["letter.odt", "letter.epub", "budget.xlsx"]), st.data())
def test_any_damage_gives_text_within_the_limit_or_a_notice(name, data):
    original = zipfile.ZipFile(io.BytesIO(saved(name)))
    members = {member: original.read(member) for member in original.namelist()}
    member = data.draw(st.sampled_from(sorted(members)))
    at = data.draw(st.integers(0, len(members[member])))
    members[member] = members[member][:at] + data.draw(st.binary()) + members[member][at + 9 :]
    try:
        assert 0 < len(read(zipped(members), 50)) <= 51
    except UnreadableError as error:
        assert str(error).endswith(".")
