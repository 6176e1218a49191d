"""Detects personal data: a pattern finds candidates, and a library validates them."""

import ipaddress
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import phonenumbers
from stdnum import iban, luhn, numdb
from stdnum.br import cnpj, cpf
from stdnum.us import ssn

from flask_agora.compat import skip_phone_candidates
from flask_agora.features.guardrails.matching import Detector, Span, linear, plain
from flask_agora.values.errors import ConfigurationError

_REACH = 48
_EXCERPT = 2000
_BUSY_SECONDS = 0.05
_EMAIL = linear(
    r"[\p{Latin}0-9_][\p{Latin}0-9._%+'-]*@(?:[\p{Latin}0-9-]+\.)+(?:xn--[a-z0-9-]+|\p{Latin}{2,})"
)
_DIGIT_RUN = re.compile(r"[+(]{0,2}\d(?:[ ()./-]{0,3}\d){6,}+", re.ASCII)
_DATE = re.compile(r"(?:19|20)\d\d-(?:0\d|1[0-2])-[0-3]\d")
_PHONE_DIGITS = range(7, 31)
"""With a prefix for calls abroad and the start of an extension."""


def _checked(kind: str, shapes: Sequence[str], is_valid: Callable[[str], bool]) -> Detector:
    # Each shape is bounded, so trying it at every word is linear. It is tried in a look-ahead,
    # so a near miss cannot swallow the start of a real number.
    patterns = [
        re.compile(rf"(?<![0-9A-Za-z])(?<!\d\.)(?=({shape})(?![0-9A-Za-z]))", re.ASCII)
        for shape in shapes
    ]

    def find(text: str) -> Iterator[Span]:
        text = plain(text)
        for pattern in patterns:
            yield from (match.span(1) for match in pattern.finditer(text) if is_valid(match[1]))

    return Detector(kind, find, _REACH)


def _is_card(number: str) -> bool:
    return luhn.is_valid(number.replace(" ", "").replace("-", ""))


def _is_address(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    # "dead::beef" and "a[1::2]" are valid addresses too, but nobody's.
    return address.version == 4 or re.match(r"[0-9a-fA-F]{4}:.*\d", text) is not None


def _iban_shape() -> str:
    """Each country's own length, so that a word after the number is not taken for its end."""
    countries: dict[int, list[str]] = {}
    for _, country, _, properties, _ in numdb.get("iban").prefixes:
        length = sum(map(int, re.findall(r"\d+", properties["bban"])))
        countries.setdefault(length, []).append(country)
    shapes = [
        rf"(?:{'|'.join(codes)})\d\d(?:[ -]?[A-Z0-9]){{{length}}}"
        for length, codes in countries.items()
    ]
    return rf"(?i:(?=[A-Z]{{2}}\d\d)(?:{'|'.join(shapes)}))"


def _find_emails(text: str) -> Iterator[Span]:
    if "@" in (text := plain(text)):
        yield from (match.span() for match in _EMAIL.finditer(text))


def _digit_runs(text: str) -> Iterator[tuple[int, str]]:
    """Runs of digits with their context, by which the matcher skips prices and parts of codes."""
    last_pause = time.monotonic()
    for run in _DIGIT_RUN.finditer(text):
        if _DATE.fullmatch(run[0]):
            continue
        end = run.end() + 3
        for start in range(max(run.start() - 1, 0), run.end(), _EXCERPT):
            yield start, text[start : min(start + _EXCERPT + _REACH, end)]
            # The matcher is slow, and under gevent nothing else runs meanwhile.
            if time.monotonic() - last_pause > _BUSY_SECONDS:
                time.sleep(0.001)
                last_pause = time.monotonic()


def _has_digits_of_a_phone(candidate: str) -> bool:
    return sum(map(str.isdigit, candidate)) in _PHONE_DIGITS


def phone_detector(regions: Sequence[str]) -> Detector:
    """Numbers in international form, and in the national form of these regions."""
    if unknown := set(regions) - phonenumbers.SUPPORTED_REGIONS:
        raise ConfigurationError(
            f"Unknown phone region {min(unknown)!r}. Use two-letter country codes, such as 'GB'."
        )

    def find(text: str) -> Iterator[Span]:
        for start, excerpt in _digit_runs(plain(text)):
            for region in regions or [phonenumbers.UNKNOWN_REGION]:
                matches = phonenumbers.PhoneNumberMatcher(excerpt, region, max_tries=sys.maxsize)
                skip_phone_candidates(matches, _has_digits_of_a_phone)
                yield from ((start + match.start, start + match.end) for match in matches)

    return Detector("phone", find, _REACH)


_CARD_SHAPES = [
    r"[2-6]\d{12,18}|[2-6]\d{3}[ -]\d{6}[ -]\d{4,5}|[2-6]\d{3}(?:[ -]\d{4}){3}",
    r"[2-6]\d{3}(?:[ -]\d{4}){3}[ -]\d{3}|3\d{3}(?:[ -]\d{4}){2}[ -]\d{2,3}",
]
_ADDRESS_SHAPES = [
    r"\d{1,3}(?:\.\d{1,3}){3}(?!\.\d)",
    r"(?<![0-9a-fA-F]{4}:)[0-9a-fA-F]{4}(?::[0-9a-fA-F]{0,4}){1,6}:[0-9a-fA-F]{1,4}",
]
_CNPJ_SHAPE = r"[0-9A-Z]{2}\.[0-9A-Z]{3}\.[0-9A-Z]{3}/[0-9A-Z]{4}-\d\d|\d{14}"

DETECTORS = [
    Detector("email", _find_emails, _REACH),
    _checked("credit_card", _CARD_SHAPES, _is_card),
    _checked("iban", [_iban_shape()], lambda text: iban.is_valid(text, check_country=False)),
    _checked("ssn", [r"\d{3}-\d\d-\d{4}|\d{3} \d\d \d{4}"], ssn.is_valid),
    _checked("cpf", [r"\d{3}\.?\d{3}\.?\d{3}-?\d\d"], cpf.is_valid),
    _checked("cnpj", [_CNPJ_SHAPE], cnpj.is_valid),
    _checked("ip_address", _ADDRESS_SHAPES, _is_address),
]
