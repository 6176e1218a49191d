"""Small real files, made on the spot."""

import io

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject


def image(kind="PNG", size=(40, 30), mode="RGB", colour="red", **options):
    Image.new(mode, size, colour).save(saved := io.BytesIO(), kind, **options)
    return saved.getvalue()


def pdf(*pages, password=None):
    """A page for each text. With the password "", it is encrypted yet opens for anybody."""

    def names(**values):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})

    font = names(
        Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")
    )
    writer = PdfWriter()
    for text in pages:
        page = writer.add_blank_page(600, 800)
        page[NameObject("/Resources")] = names(Font=names(F1=font))
        content = ContentStream(None, writer)
        content.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


def packed_pdf(operators, pages=1, text="a"):
    """A few kilobytes, in which every page unpacks to this many text operators."""
    writer = PdfWriter(clone_from=io.BytesIO(pdf(f"{text}) Tj (" * operators)))
    writer.pages[0].compress_content_streams()
    for _ in range(pages - 1):
        writer.add_page(writer.pages[0])
    writer.write(saved := io.BytesIO())
    return saved.getvalue()
