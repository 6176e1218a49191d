"""Keys, tokens and passwords: the patterns of detect-secrets, and the kinds that it lacks."""

import re
from collections.abc import Iterator
from typing import Any

from detect_secrets.plugins import (
    aws,
    azure_storage_key,
    basic_auth,
    discord,
    github_token,
    gitlab_token,
    jwt,
    mailchimp,
    openai,
    pypi_token,
    sendgrid,
    slack,
    square_oauth,
    stripe,
    telegram_token,
)

from flask_agora.features.guardrails.matching import Detector, Span, linear, plain

# Only their patterns are used: the plugins themselves would send a key to its issuer to verify it.
_PLUGINS: list[Any] = [
    aws.AWSKeyDetector,
    azure_storage_key.AzureStorageKeyDetector,
    basic_auth.BasicAuthDetector,
    discord.DiscordBotTokenDetector,
    github_token.GitHubTokenDetector,
    gitlab_token.GitLabTokenDetector,
    jwt.JwtTokenDetector,
    mailchimp.MailchimpDetector,
    openai.OpenAIDetector,
    pypi_token.PypiTokenDetector,
    sendgrid.SendGridDetector,
    slack.SlackDetector,
    square_oauth.SquareOAuthDetector,
    stripe.StripeDetector,
    telegram_token.TelegramBotTokenDetector,
]
_TOKENS = [
    r"\bsk-(?:ant|proj|svcacct|admin|or)-[\w-]{20,}",
    r"\bsk-[A-Za-z0-9]{32,}",
    r"\b(?:[rs]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}",
    r"\bgithub_pat_\w{22,}",
    r"\b(?:npm|hf)_[A-Za-z0-9]{34,}",
    r"\bAIza[\w-]{35}",
    r"\b(?:GOCSPX-|ya29\.)[\w-]{20,}",
    r"\b(?:xapp|xox[a-z])-\d[\w-]{10,}",
]
# A key that is cut short, or still streaming, runs to the end of the text.
_PRIVATE_KEY = (
    r"-{4,5} ?BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?s:.*?)(?:END [A-Z0-9 ]{0,32}-{4,5}|\z)"
    r"|PuTTY-User-Key-File-\d(?s:.*?)(?:Private-MAC: \w+|\z)"
)
_LABEL = (
    r"(?:password|passwd|passphrase|senha|contraseña|secret"
    r"|(?:api|access|secret|private)[ _-]?key|(?:api|access|auth|refresh)[ _-]?token)"
)
_LABELLED = linear(
    rf"""(?i)(?:{_LABEL}["'*`]{{0,3}} {{0,4}}(?:=>|[:=]|is |é |es )[ *"'`]{{0,8}}"""
    r"""|\bbearer {1,4}|authorization"{0,2}: "{0,2}basic )"""
    r"""([^\s"'`\[<$*{][^\s"'`]{6,}[^\s"'`.,;)}])"""
)
_WORDS = re.compile(r"[^\W\d_][^\W\dA-Z_]*+(?:[-_.'][^\W\d_]++)*+")


def _library_patterns() -> Iterator[tuple[str, int]]:
    """Each pattern in RE2's syntax, and the group that holds the secret."""
    for plugin in _PLUGINS:
        for pattern in plugin.denylist:
            # RE2 has no look-ahead and counts to 1,000. Matches are widened anyway.
            source = pattern.pattern.replace(r"(?!\w)", "").replace(",1024}", ",}").strip()
            flags = "(?i)" if pattern.flags & re.IGNORECASE else ""
            if plugin is jwt.JwtTokenDetector:
                yield rf"\b{source}[\w.+/=-]*", 0
            elif source.endswith(("@", '"]')):
                yield flags + source, 1
            else:
                yield rf"{flags}{source}[\w-]*", 0


_SOURCES = [(_PRIVATE_KEY, 0), *((rf"{token}[\w-]*", 0) for token in _TOKENS), *_library_patterns()]
_PATTERNS = [(linear(source), group) for source, group in _SOURCES]
_ANY = linear("|".join(f"(?:{source})" for source, _ in _SOURCES))


def _find(text: str) -> Iterator[Span]:
    text = plain(text)
    # One pass clears most texts. Repeating it for each match could take quadratic time.
    if _ANY.search(text):
        for pattern, group in _PATTERNS:
            yield from (match.span(group) for match in pattern.finditer(text))
    for match in _LABELLED.finditer(text):
        # "password: required" names no password.
        if not _WORDS.fullmatch(match[1]):
            yield match.span(1)


DETECTOR = Detector("secret", _find, 96)
