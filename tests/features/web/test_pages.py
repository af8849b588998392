"""Downloading and decoding pages, from a server on loopback."""

import gzip
import ssl
from ipaddress import ip_address
from pathlib import Path

import pytest
from aiohttp import web
from yarl import URL

from cornbot.features.web import html_text_extractor
from cornbot.features.web.conversation_links import Address
from cornbot.features.web.errors import WebError
from cornbot.features.web.page_reader import PageReader
from cornbot.media.decoding import DecodingBudget
from tests.features.web.harness import ROOM, settings
from tests.media.samples import pdf, picture
from tests.support.certificate import write_certificate
from tests.support.website import ARTICLE, Website


async def read(url, *, typed=True, allow=(), **limits):
    configured = settings({"allow_private": allow}, **limits)
    return (
        await PageReader(DecodingBudget()).read(Address(URL(url), typed), configured, ROOM)
    ).text


@pytest.mark.parametrize("host", ["127.0.0.1", "wiki.test"])
async def test_a_private_server_gets_no_request_unless_it_is_listed_and_typed(site, host):
    site.serve("/", "The wiki")
    for how in [{}, {"allow": [host], "typed": False}, {"allow": ["other.test"]}]:
        with pytest.raises(WebError, match="not on the public internet"):
            await read(site.url("/", host), **how)
    assert site.requests == []
    assert await read(site.url("/", host), allow=[host]) == "The wiki"


async def test_a_listed_host_may_redirect_to_itself_but_not_to_another_private_one(site):
    site.serve("/page", "The wiki")
    site.redirect("/here", "page")
    site.redirect("/away", site.url("/admin"))
    assert await read(site.url("/here", "wiki.test"), allow=["127.0.0.0/8"]) == "The wiki"
    with pytest.raises(WebError, match="not on the public internet"):
        await read(site.url("/away", "wiki.test"), allow=["127.0.0.0/8"])
    assert site.paths == ["/here", "/page", "/away"]


async def test_a_host_that_turns_private_between_redirects_is_refused(site, public):
    async def turn_private(_):
        public.remove(ip_address("127.0.0.1"))
        return web.Response(status=302, headers={"Location": "/admin"})

    site.pages["/"] = turn_private
    with pytest.raises(WebError, match="not on the public internet"):
        await read(site.url("/", "news.test"), allow=["127.0.0.0/8"])
    assert site.paths == ["/"]


async def test_a_bad_page_is_refused_with_its_cause(site, public):
    for url, cause in [
        (site.serve("/huge", b"x" * 1_000_001), r"larger than 1,000,000 bytes \(limits.web_page_b"),
        (site.url("/endless"), "larger than"),
        (site.url("/bomb"), "larger than"),
        (site.url("/cut"), "damaged or broke off"),
        (site.url("/not-gzip"), "damaged or broke off"),
        (site.url("/missing"), "error 404"),
        (site.serve("/empty", "", "text/html"), "It is empty"),
        (site.serve("/photo", picture((50, 50)), "image/png"), "not a web page"),
        (site.serve("/bad.pdf", pdf("Rent")[:60]), "PDF is damaged"),
        (site.redirect("/loop", "/loop"), "redirects more than 10 times"),
        (site.redirect("/file", "file:///nothing"), "not a web page"),
        (site.url("/").replace("http:", "https:"), "could not connect"),
        (site.url("/", "nowhere.test"), "no server of that name"),
        (site.url("/", "kim:secret@news.test"), "password"),
    ]:
        with pytest.raises(WebError, match=cause):
            await read(url, web_page_bytes=1_000_000)
    with pytest.raises(WebError, match=r"longer than 0.2 s \(limits.web_page_s"):
        await read(site.url("/slow"), web_page_s=0.2)


async def test_a_compressed_page_in_an_old_encoding_gives_its_main_text_and_links(site, public):
    body = gzip.compress(ARTICLE.replace("hat", "шапка").encode("koi8-r"))
    site.serve(
        "/school/day", body, "text/html; charset=KOI8-R", headers={"Content-Encoding": "gzip"}
    )
    text = await read(site.redirect("/short", "/school/day"))
    assert text.startswith("Sports day") and "needs a шапка" in text
    assert f"[the plan for rain]({site.url('/school/rain%20%28plan%29')})" in text
    assert not any(clutter in text for clutter in ("Log in", "cookies", "track()"))


async def test_a_pdf_is_read_whatever_its_server_calls_it(site, public):
    assert "on Friday" in await read(site.serve("/lease", pdf("Rent is due", "on Friday")))


async def test_a_linked_office_document_is_read(site, public):
    data = (Path(__file__).parents[2] / "media/documents/letter.docx").read_bytes()
    assert "Trip to the zoo" in await read(site.serve("/letter", data, "application/octet-stream"))


async def test_https_needs_a_trusted_certificate_for_that_name(public, tmp_path, monkeypatch):
    certificate = write_certificate(tmp_path / "tls.pem", "wiki.test")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    async with Website(tls) as site:
        site.serve("/", "The wiki")
        with pytest.raises(WebError, match="certificate is not trusted"):
            await read(site.url("/", "wiki.test"))
        trusting = ssl.create_default_context(cafile=certificate)
        monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trusting)
        assert await read(site.url("/", "wiki.test")) == "The wiki"
        with pytest.raises(WebError, match="certificate is not trusted"):
            await read(site.url("/", "news.test"))


@pytest.mark.parametrize(
    ("header", "meta", "encoding"),
    [
        ("", "", "utf-8"),
        ("no-such", "", "utf-8"),
        ("", "koi8-r", "koi8-r"),
        ("", "koi8-r", "utf-8"),
    ],
)
def test_a_page_is_read_when_its_server_names_no_usable_charset(header, meta, encoding):
    words = "Завтра уроков не будет"
    page = f'<html><head><meta charset="{meta}"></head><body><p>{words}</p></body></html>'
    data = f"http://a.test/\n{header}\n".encode() + page.encode(encoding)
    assert html_text_extractor.convert(data, "1000").decode() == words
