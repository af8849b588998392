"""Makes the samples in this folder with LibreOffice: `python tests/media/documents/make.py`.

They are committed, so that the tests need no LibreOffice. Their text is invented.
"""

import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
NAMESPACES = {
    "office": "urn:oasis:names:tc:opendocument:xmlns:office:1.0",
    "text": "urn:oasis:names:tc:opendocument:xmlns:text:1.0",
    "table": "urn:oasis:names:tc:opendocument:xmlns:table:1.0",
    "style": "urn:oasis:names:tc:opendocument:xmlns:style:1.0",
    "draw": "urn:oasis:names:tc:opendocument:xmlns:drawing:1.0",
    "number": "urn:oasis:names:tc:opendocument:xmlns:datastyle:1.0",
    "presentation": "urn:oasis:names:tc:opendocument:xmlns:presentation:1.0",
    "svg": "urn:oasis:names:tc:opendocument:xmlns:svg-compatible:1.0",
    "of": "urn:oasis:names:tc:opendocument:xmlns:of:1.2",
    "dc": "http://purl.org/dc/elements/1.1/",
}
STYLES = """
<office:styles>
  <style:style style:name="Heading_20_1" style:display-name="Heading 1" style:family="paragraph"/>
</office:styles>
<office:automatic-styles>
  <style:page-layout style:name="page"/>
  <text:list-style style:name="bullets">
    <text:list-level-style-bullet text:level="1" text:bullet-char="•"/>
  </text:list-style>
  <number:date-style style:name="day"><number:year/><number:month/><number:day/></number:date-style>
  <style:style style:name="date" style:family="table-cell" style:data-style-name="day"/>
</office:automatic-styles>
"""
HEADER = """
<office:master-styles><style:master-page style:name="Standard" style:page-layout-name="page">
  <style:header><text:p>Hillside Primary School</text:p></style:header>
</style:master-page></office:master-styles>
"""


def cell(value):
    if isinstance(value, float):
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
    if value.startswith("="):
        return f'<table:table-cell table:formula="of:{value}"/>'
    if value.startswith("2031-"):
        typed = f'office:value-type="date" office:date-value="{value}"'
        return f'<table:table-cell table:style-name="date" {typed}/>'
    return f"<table:table-cell><text:p>{value}</text:p></table:table-cell>"


def table(name, *rows):
    columns = "<table:table-column/>" * len(rows[0])
    lines = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    return f'<table:table table:name="{name}">{columns}{lines}</table:table>'


def frame(content, top, attributes=""):
    place = f'svg:x="2cm" svg:y="{top}cm" svg:width="15cm" svg:height="3cm"'
    return f"<draw:frame {place} {attributes}>{content}</draw:frame>"


def text_box(text, top, attributes=""):
    return frame(f"<draw:text-box><text:p>{text}</text:p></draw:text-box>", top, attributes)


PRICES = table("Prices", ("Item", "Price"), ("Coach", "12 €"))
LETTER = f"""
<text:tracked-changes><text:changed-region text:id="cut"><text:deletion>
  <office:change-info><dc:creator>Office</dc:creator><dc:date>2031-04-01T09:00:00</dc:date>
  </office:change-info><text:p>WITHDRAWN</text:p>
</text:deletion></text:changed-region></text:tracked-changes>
<text:h text:style-name="Heading_20_1" text:outline-level="1">Trip to the zoo</text:h>
<text:p>We leave on Friday at 8:15.<text:change text:change-id="cut"/><text:note
  text:note-class="footnote"><text:note-citation>1</text:note-citation><text:note-body><text:p
  >Unless it snows.</text:p></text:note-body></text:note></text:p>
<text:p>Grüße, привет &amp; welcome!</text:p>
<text:list text:style-name="bullets">
  <text:list-item><text:p>A raincoat</text:p></text:list-item>
  <text:list-item><text:p>A packed lunch</text:p></text:list-item>
</text:list>
{PRICES}
<text:p>Please reply by Monday.</text:p>
"""
BUDGET = table(
    "May",
    ("Item", "Due", "Amount"),
    ("Rent, flat", "2031-05-01", 850.0),
    ("Café", "2031-05-14", 12.1),
    ("Total", "", "=SUM([.C2:.C3])"),
) + table("Notes", ("Ask about the deposit",))
NOTES = text_box("Mention the bees", 14, 'presentation:class="notes"')
TALK = f"""
<draw:page>{text_box("Our garden", 1)}<presentation:notes>{NOTES}</presentation:notes></draw:page>
<draw:page><draw:g>{text_box("Tomatoes need sun", 1)}{text_box("Beans need poles", 4)}</draw:g>
{frame(PRICES, 8)}</draw:page>
"""
MACRO = """<?xml version="1.0" encoding="UTF-8"?>
<script:module xmlns:script="http://openoffice.org/2000/script" script:name="Module1"
  script:language="StarBasic">
Sub SaveLocked(source, target, fileFilter)
  Dim settings(1) As New com.sun.star.beans.PropertyValue
  settings(0).Name = "FilterName" : settings(0).Value = fileFilter
  settings(1).Name = "Password" : settings(1).Value = "zoo"
  If fileFilter = "MS Word 2007 XML" Then
    Dim secret(1) As New com.sun.star.beans.NamedValue
    secret(0).Name = "OOXMLPassword" : secret(0).Value = "zoo"
    secret(1).Name = "CryptoType" : secret(1).Value = "Standard"
    settings(1).Name = "EncryptionData" : settings(1).Value = secret()
  End If
  document = StarDesktop.loadComponentFromURL(source, "_blank", 0, Array())
  document.storeToURL(target, settings())
  document.close(True)
End Sub
</script:module>
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, kind, head, body, formats in [
            ("letter.fodt", "text", HEADER, LETTER, ("docx", "odt", "html", "epub", "doc")),
            ("budget.fods", "spreadsheet", "", BUDGET, ("xlsx", "ods", "xls")),
            ("talk.fodp", "presentation", "", TALK, ("pptx", "odp")),
        ]:
            source = Path(folder, name)
            declared = " ".join(f'xmlns:{key}="{value}"' for key, value in NAMESPACES.items())
            source.write_text(
                f'<?xml version="1.0" encoding="UTF-8"?>\n<office:document {declared}'
                f' office:version="1.3" office:mimetype="application/vnd.oasis.opendocument.{kind}"'
                f">{STYLES}{head}<office:body><office:{kind}>{body}</office:{kind}></office:body>"
                "</office:document>",
                "utf-8",
            )
            for extension in formats:
                soffice(folder, "--convert-to", extension, "--outdir", HERE, source)
        # The command line cannot set a password, but a macro can.
        Path(folder, "profile/user/basic/Standard/Module1.xba").write_text(MACRO)
        letter = Path(folder, "letter.fodt").as_uri()
        for extension, file_filter in [("docx", "MS Word 2007 XML"), ("odt", "writer8")]:
            target = (HERE / f"locked.{extension}").as_uri()
            call = f'SaveLocked("{letter}","{target}","{file_filter}")'
            soffice(folder, f"macro:///Standard.Module1.{call}")


def soffice(folder, *arguments):
    profile = f"-env:UserInstallation={Path(folder, 'profile').as_uri()}"
    subprocess.run(["soffice", profile, "--headless", *arguments], check=True, timeout=60)


if __name__ == "__main__":
    main()
