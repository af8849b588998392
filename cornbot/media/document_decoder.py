"""A child process that extracts the text of an office document, e-book, web page or e-mail.

The result is Markdown, so that headings, lists and tables keep their meaning for the model. Each
format's library is imported only for that format, because most take longer than the reading.
"""

import csv
import datetime
import io
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError
from cornbot.media.file_types import OLE_SIGNATURE, ZIP_SIGNATURE, is_email

_MAX_UNPACKED_MIB = 512
_MAX_REPEATED_CELLS = 100
_NEEDS_PASSWORD = "It needs a password. Send a copy without one."
_EMAIL_HEADERS = ("From", "To", "Cc", "Date", "Subject")
# Deleted text, reviewers' comments, the numbers of footnotes, and a picture's data.
_ODF_SKIPPED = ("tracked-changes", "annotation", "note-citation", "binary-data")


def convert(data: bytes, limit: str) -> bytes:
    """Return at most `limit` + 1 characters of the document."""
    blocks, length = [], 0
    try:
        for block in filter(None, map(str.strip, _read(data))):
            blocks.append(block)
            length += len(block)
            if length > int(limit):
                break
    except (UnreadableError, MemoryError):
        raise
    except Exception:  # Each library fails in its own way.
        raise UnreadableError("The document is damaged. Save it again and resend it.") from None
    if not blocks:
        raise UnreadableError("The document holds no text. If it holds pictures, send those.")
    return "\n\n".join(blocks).replace("\0", "")[: int(limit) + 1].encode(errors="replace")


def _read(data: bytes) -> Iterable[str]:
    if data.startswith(ZIP_SIGNATURE):
        return _read_zip(data)
    if data.startswith(OLE_SIGNATURE):
        return _read_ole(data)
    return _read_email(data) if is_email(data) else [_html_to_markdown(data)]


def _read_zip(data: bytes) -> Iterable[str]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    # A file that lies about its sizes passes this check, but the memory limit then stops it.
    if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MIB * 2**20:
        raise UnreadableError(
            f"It unpacks to more than the limit of {_MAX_UNPACKED_MIB} MiB. Send a smaller one."
        )
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise UnreadableError(_NEEDS_PASSWORD)
    names = set(archive.namelist())
    folders = {name.partition("/")[0] for name in names}
    if "[Content_Types].xml" in names:
        readers: dict[str, Callable[[bytes], Iterable[str]]] = {
            "word": _read_word,
            "xl": _read_spreadsheet,
            "ppt": _read_powerpoint,
        }
        for folder in readers.keys() & folders:
            return readers[folder](data)
    if "META-INF/container.xml" in names:
        return _read_epub(archive)
    if {"mimetype", "META-INF/manifest.xml"} <= names:
        if b"encryption-data" in archive.read("META-INF/manifest.xml"):
            raise UnreadableError(_NEEDS_PASSWORD)
        if b"spreadsheet" in archive.read("mimetype"):
            return _read_spreadsheet(data)
        return _read_open_document(archive)
    raise UnreadableError(
        "It is a ZIP archive, which I do not unpack. Send the files in it, or export it as a PDF."
    )


def _read_ole(data: bytes) -> Iterable[str]:
    """Read an OLE file, which is the format of Office before 2007 and of encrypted documents."""

    def has_stream(name: str) -> bool:
        return f"{name}\0".encode("utf-16-le") in data

    if has_stream("EncryptedPackage"):
        raise UnreadableError(_NEEDS_PASSWORD)
    is_other = has_stream("WordDocument") or has_stream("PowerPoint Document")
    if has_stream("Workbook") and not is_other:
        return _read_spreadsheet(data)
    raise UnreadableError(
        "It is in an old Office or Outlook format. Save it as .docx, .pptx, .eml or PDF."
    )


def _read_word(data: bytes) -> Iterator[str]:
    import mammoth

    # By default, mammoth would put each picture's data into the HTML.
    without_data = mammoth.images.img_element(lambda _: {})
    yield _html_to_markdown(
        mammoth.convert_to_html(io.BytesIO(data), convert_image=without_data).value
    )
    # mammoth leaves out headers and footers, which often hold a letter's sender and date.
    archive = zipfile.ZipFile(io.BytesIO(data))
    parts = (name for name in archive.namelist() if re.match(r"word/(header|footer)\d*\.xml", name))
    lines = (
        "".join(run.text or "" for run in paragraph.iterfind(".//{*}t"))
        for part in sorted(parts, reverse=True)
        for paragraph in _parse_xml(archive, part).iterfind(".//{*}p")
    )
    yield from _label_headers(lines)


def _label_headers(lines: Iterable[str]) -> list[str]:
    return [f"[Header or footer: {line}]" for line in dict.fromkeys(lines) if line.strip()]


def _read_spreadsheet(data: bytes) -> Iterator[str]:
    """Yield each sheet as CSV, which takes far fewer tokens than a Markdown table."""
    from python_calamine import CalamineWorkbook, PasswordError

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise UnreadableError(_NEEDS_PASSWORD) from None
    for name in workbook.sheet_names:
        rows = workbook.get_sheet_by_name(name).to_python()
        output = io.StringIO()
        cells = ([_cell_text(value) for value in row] for row in rows)
        csv.writer(output, lineterminator="\n").writerows(row for row in cells if any(row))
        if output.tell():
            yield f"[Sheet: {name}]\n{output.getvalue()}"


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        # Spreadsheets show 15 digits, which hides binary rounding: 0.1 + 0.2 is 0.3.
        return f"{value:.15g}"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _read_powerpoint(data: bytes) -> Iterator[str]:
    import pptx

    for number, slide in enumerate(pptx.Presentation(io.BytesIO(data)).slides, 1):
        blocks = [block for block in _shape_blocks(slide.shapes) if block.strip()]
        note_shapes = slide.notes_slide.shapes if slide.has_notes_slide else ()
        # A notes page also contains the slide's number, so skip blocks that have only digits.
        if notes := [block for block in _shape_blocks(note_shapes) if block.strip("0123456789 \n")]:
            blocks += ["[Speaker notes]", *notes]
        if blocks:
            yield from (f"[Slide {number}]", *blocks)


def _shape_blocks(shapes: Iterable[Any]) -> Iterator[str]:
    from pptx.shapes.graphfrm import GraphicFrame
    from pptx.shapes.group import GroupShape

    for shape in shapes:
        if isinstance(shape, GroupShape):
            yield from _shape_blocks(shape.shapes)
        elif isinstance(shape, GraphicFrame) and shape.has_table:
            yield _table([[cell.text for cell in row.cells] for row in shape.table.rows])
        elif shape.has_text_frame:
            yield shape.text_frame.text.replace("\v", "\n")


def _read_open_document(archive: zipfile.ZipFile) -> Iterator[str]:
    yield from _odf_blocks(_parse_xml(archive, "content.xml").findall("{*}body"))
    if "styles.xml" in archive.namelist():
        styles = _parse_xml(archive, "styles.xml")
        for name in ("header", "header-first", "footer", "footer-first"):
            yield from _label_headers(
                _odf_blocks(styles.findall(f".//{{*}}master-page/{{*}}{name}"))
            )


def _odf_blocks(elements: Iterable[Element]) -> Iterator[str]:
    """Yield the paragraphs, lists, tables and slides of OpenDocument XML."""
    slides = 0
    for element in elements:
        match _local_name(element.tag):
            case "h":
                level = min(int(_attribute(element, "outline-level") or 1), 6)
                yield f"{'#' * level} {_odf_text(element)}"
            case "p":
                yield _odf_text(element)
            case "list":
                items = ("\n".join(filter(None, _odf_blocks(item))) for item in element)
                yield "\n".join("- " + item.replace("\n", "\n  ") for item in items if item)
            case "table":
                yield _table([_odf_cells(row) for row in _odf_rows(element)])
            case "page":
                slides += 1
                if blocks := list(filter(None, _odf_blocks(element))):
                    yield from (f"[Slide {slides}]", *blocks)
            case "notes":
                if blocks := list(filter(None, _odf_blocks(element))):
                    yield from ("[Speaker notes]", *blocks)
            case name if name not in _ODF_SKIPPED:
                yield from _odf_blocks(element)


def _odf_rows(table: Element) -> Iterator[Element]:
    """Yield a table's rows, also those in groups, but not those of a table inside a cell."""
    for child in table:
        yield from [child] if _local_name(child.tag) == "table-row" else _odf_rows(child)


def _odf_cells(row: Element) -> list[str]:
    cells = []
    for cell in row:
        count = min(int(_attribute(cell, "number-columns-repeated") or 1), _MAX_REPEATED_CELLS)
        cells += [" ".join(_odf_blocks(cell))] * count
    return cells


def _odf_text(paragraph: Element) -> str:
    pieces = [paragraph.text or ""]
    for child in paragraph:
        match _local_name(child.tag):
            case "s" | "tab":
                pieces.append(" ")
            case "line-break":
                pieces.append("\n")
            case "note":
                pieces.append(f" [Note: {' '.join(_odf_blocks(child))}]")
            case "frame" | "custom-shape":
                pieces.extend(f"\n{block}\n" for block in _odf_blocks(child))
            case "a" if address := _attribute(child, "href"):
                pieces.append(f"[{_odf_text(child)}]({address})")
            case name if name not in _ODF_SKIPPED:
                pieces.append(_odf_text(child))
        pieces.append(child.tail or "")
    return "".join(pieces)


def _read_epub(archive: zipfile.ZipFile) -> Iterator[str]:
    """Yield the chapters in reading order."""
    rootfile = _parse_xml(archive, "META-INF/container.xml").findall(".//{*}rootfile")[0]
    package_path = rootfile.attrib["full-path"]
    package = _parse_xml(archive, package_path)
    addresses = {item.get("id"): item.attrib["href"] for item in package.iterfind(".//{*}item")}
    encrypted = set()
    # This file alone does not mean copy protection, because it may list only the book's fonts.
    if "META-INF/encryption.xml" in archive.namelist():
        references = _parse_xml(archive, "META-INF/encryption.xml").findall(".//{*}CipherReference")
        encrypted = {unquote(reference.get("URI", "")) for reference in references}
    for chapter in package.iterfind(".//{*}itemref"):
        address = unquote(addresses[chapter.get("idref")])
        path = posixpath.normpath(posixpath.join(posixpath.dirname(package_path), address))
        if path in encrypted:
            raise UnreadableError("The book is copy-protected. Send a copy without protection.")
        yield _html_to_markdown(archive.read(path), is_chapter=True)


def _read_email(data: bytes) -> Iterator[str]:
    """Yield the headers that people read, the body, and the names of the attached files."""
    import email.policy

    message = email.message_from_bytes(data, policy=email.policy.default)
    yield "\n".join(f"{name}: {message[name]}" for name in _EMAIL_HEADERS if name in message)
    if body := message.get_body(("plain", "html")):
        text = body.get_content().replace("\r\n", "\n")
        yield _html_to_markdown(text) if body.get_content_subtype() == "html" else text
    for part in message.walk():
        if part.is_attachment() or part.get_content_type() == "message/rfc822":
            name = part.get_filename() or part.get_content_type()
            yield f"[Attached to the e-mail, and not read: {name}]"


def _html_to_markdown(html: str | bytes, *, is_chapter: bool = False) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # A book's chapter is XHTML, in which lxml would take <title/> for a title that never ends.
    page = BeautifulSoup(html, "html.parser" if is_chapter else "lxml")
    title = page.head.title.get_text() if page.head and page.head.title and not is_chapter else ""
    for hidden in page(["head", "script", "style", "template", "svg"]):
        hidden.extract()
    for picture in page("img"):
        picture.replace_with(f"[Picture: {picture['alt']}]" if picture.get("alt") else "")
    converter = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
        # Joins the lines of a paragraph, as a browser does.
        wrap=True,
        wrap_width=None,
    )
    return f"{title.strip()}\n\n{converter.convert_soup(page).strip()}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows)
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([lines[0], "| --- " * len(rows[0]) + "|", *lines[1:]]) if lines else ""


def _parse_xml(archive: zipfile.ZipFile, name: str) -> Element:
    return ElementTree.fromstring(archive.read(name))


def _local_name(name: str) -> str:
    return name.rpartition("}")[2]


def _attribute(element: Element, name: str) -> str | None:
    return next((value for key, value in element.items() if _local_name(key) == name), None)


if __name__ == "__main__":
    child_main(convert)
