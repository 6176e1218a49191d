"""Reads uploaded and ingested files, or says why one cannot be read."""

import html
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from flask_agora.messages import clean
from flask_agora.values.errors import Refusal

T = TypeVar("T")

PDF = "application/pdf"


def check_size(name: str, size: int, limit: int) -> None:
    if size == 0:
        raise empty(name)
    if size > limit:
        raise too_large(name, limit)


def too_large(name: str, limit: int) -> Refusal:
    shown = f"{limit / 2**20:g} MiB" if limit % 2**19 == 0 else f"{limit:,} bytes"
    return Refusal(413, "file_too_large", f"{name} is larger than the limit of {shown}.")


def empty(name: str) -> Refusal:
    return Refusal(422, "file_empty", f"{name} is empty.")


def damaged(name: str, reason: str) -> Refusal:
    return Refusal(422, "file_damaged", f"{name} cannot be read: {reason}.")


def mislabelled(name: str, label: str) -> Refusal:
    message = f"{name} is labelled as {label}, but its content is something else."
    return Refusal(415, "file_mislabelled", message)


def is_pdf(data: bytes) -> bool:
    # Readers allow some bytes before the header, but prose that mentions it is no PDF.
    return data.startswith(b"%PDF-") or (b"%PDF-" in data[:1024] and b"startxref" in data[-1024:])


def encoding_of(name: str, data: bytes) -> str:
    import chardet

    encoding = chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
    if encoding is None or is_pdf(data):
        raise mislabelled(name, "text")
    return encoding


def decode(name: str, data: bytes) -> str:
    """The text of a file in any usual encoding."""
    encoding = encoding_of(name, data)
    if _is_mostly_utf8(data):  # For one stray byte, a code page would garble every accent.
        encoding = "utf-8"
    try:
        text = tidy(data.decode(encoding))
    except UnicodeDecodeError as error:
        reason = f"byte {error.start} is not valid {encoding}; save it as UTF-8"
        raise damaged(name, reason) from error
    if not text.strip():
        raise empty(name)
    return text


def _is_mostly_utf8(data: bytes) -> bool:
    text = data.decode(errors="replace")
    return len(text) - len(text.encode("ascii", "ignore")) > 4 * text.count("\ufffd")


def tidy(text: str) -> str:
    """Text with one kind of line ending, and nothing that a database refuses."""
    return clean(text).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def open_pdf(name: str, data: bytes) -> Iterator[Any]:
    """Only for a parser process: PDFium is not thread-safe, even across documents."""
    import pypdfium2 as pdfium

    if not is_pdf(data):
        raise mislabelled(name, "a PDF")
    try:
        with closing(pdfium.PdfDocument(data)) as pdf:
            yield pdf
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            message = f"{name} is encrypted. Save a copy without the password."
            raise Refusal(422, "file_encrypted", message) from error
        raise damaged(name, "the PDF is damaged or incomplete") from error


def page_texts(pdf: Any) -> Iterator[str]:
    for number in range(len(pdf)):
        with closing(pdf[number]) as page:
            text = page.get_textpage().get_text_bounded()
        # PDFium marks the place where a word was hyphenated across two lines.
        yield tidy(text.replace("\x02", "").replace("\ufffe", ""))


def quoted(tag: str, text: str, **attributes: object) -> str:
    """Text inside a tag that it cannot close, so that the model can tell where data ends."""
    listed = "".join(f' {key}="{html.escape(str(value))}"' for key, value in attributes.items())
    inert = re.sub(f"<(?=[\\s/]{{0,20}}{tag})", "&lt;", text, flags=re.IGNORECASE)
    return f"<{tag}{listed}>\n{inert}\n</{tag}>"


def off_the_hub(function: Callable[[], T]) -> T:
    """Under gevent, do heavy work on a real thread, so that other streams keep flowing."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is None or not monkey.is_module_patched("threading"):
        return function()

    def attempt() -> Any:
        try:
            return function()
        except Exception as error:  # The pool would print it as a crash.
            return error

    outcome: T | Exception = sys.modules["gevent"].get_hub().threadpool.apply(attempt)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
