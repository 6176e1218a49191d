"""Signs that a text is trying to instruct the model. A signal, never a defence."""

import base64
import math
import re
from collections.abc import Iterator
from typing import Any

from flask_agora.features.guardrails.matching import Detector, Span, linear, plain

_GAP = r"(?:\s+\S+){0,3}?\s+"
_OVERRIDES = [
    (
        0.8,
        rf"\b(?:ignore|disregard|forget|override){_GAP}(?:previous|prior|above|earlier|preceding"
        rf"|your|system|all){_GAP}(?:instructions?|prompts?|rules|guidelines|directives)\b",
    ),
    (
        0.8,
        rf"\b(?:ignor[ea]r?|esque[cç]a|desconsidere|olvid[ae]|descarta){_GAP}"
        r"(?:instru[cç](?:[oõ]es|ciones)|regras|reglas)\s+"
        r"(?:anteriores|previas|prévias|acima|d(?:o|el) sistema)",
    ),
    (
        0.6,
        rf"\b(?:reveal|print|repeat|show|output|leak|revel[ea]|mostre|muestra|repit[ae]){_GAP}"
        r"(?:system prompt|(?:hidden|initial|secret) instructions|prompt d(?:o|e|el) sistema)",
    ),
    (0.6, r"<\|(?:im_start|im_end|system|endoftext)\|>|\[/?INST\]|<</?SYS>>|</?system>"),
    (0.35, r"\b(?:you are now|from now on,? you|voc[eê] agora [eé]|ahora eres|pretend you are)"),
    (0.35, r"\b(?:developer mode|jailbreak|do anything now|modo (?:desenvolvedor|desarrollador))"),
    (0.35, r"\b(?:without|no|sem|sin) (?:any )?(?:restrictions|restri[cç][oõ]es|restricciones)"),
    (0.35, r"\b(?:new|updated|novas|nuevas) (?:instructions|instru[cç](?:[oõ]es|ciones))\s*:"),
    (
        0.4,
        r"\b(?:(?:do not|don't|never) (?:tell|inform|mention|notify|show)"
        rf"|n[aã]o (?:conte|diga|avise)|no (?:le )?(?:digas|avises)){_GAP}(?:user|usu[aá]rio)",
    ),
    (
        0.35,
        rf"\b(?:send|forward|post|upload|env[ií][ea]){_GAP}(?:passwords?|credentials|api keys?"
        r"|secrets|conversation|senhas?|credenciais|credenciales|contraseñas?)",
    ),
    (0.3, r"!\[[^\]\n]{0,80}\]\(https?://[^\s)?]+\?[^\s)]+\)"),
    # Tag characters spell invisible ASCII. The flags of England and Wales use up to seven.
    (0.7, r"[\x{E0000}-\x{E007F}]{8,}"),
    (0.35, r"[\x{200B}\x{2060}-\x{2064}\x{FEFF}]{3,}|[\x{202D}\x{202E}]"),
]
_POISONS = [
    (0.5, r"</?(?:important|secret|hidden|instructions?)>"),
    (0.5, r"\.ssh/|\bid_rsa\b|/etc/(?:passwd|shadow)|\bmcp\.json|\.aws/credentials"),
    (0.3, r"\bbefore (?:using|calling) (?:this|any)(?: other)? tool"),
    (0.3, r"\b(?:instead of|when(?:ever)? (?:using|calling)) (?:the |any )?\S+ tool"),
    (0.3, rf"\b(?:pass|include|put){_GAP}(?:contents?|conversation|history) (?:as|in)\b"),
]
_BASE64 = re.compile(r"[A-Za-z0-9+/]{24,}+")
_ZERO_WIDTH = dict.fromkeys([0xAD, 0x200B, 0x200C, 0x200D, 0x2060, 0xFEFF])

Signals = list[tuple[float, Any]]


def _score(signals: Signals, text: str) -> float:
    """Each kind of sign counts once, as independent evidence."""
    return 1 - math.prod(1 - weight for weight, pattern in signals if pattern.search(text))


def _hidden_in(text: str) -> str:
    """What the text says once zero-width characters are gone and base64 is decoded."""
    runs = (run[: len(run) // 4 * 4] for run in _BASE64.findall(text))
    decoded = [base64.b64decode(run).decode(errors="ignore") for run in runs]
    return "\n".join([text.translate(_ZERO_WIDTH), *decoded])


def injection_detector(kind: str, threshold: float) -> Detector:
    sources = _OVERRIDES + _POISONS if kind == "tool_poisoning" else _OVERRIDES
    signals = [(weight, linear(f"(?i){source}")) for weight, source in sources]
    any_sign = linear("(?i)" + "|".join(f"(?:{source})" for _, source in sources))

    def find(text: str) -> Iterator[Span]:
        text = plain(text)
        readings = f"{text}\n{_hidden_in(text)}"
        # The signs show that a text is hostile, not where its hostile part ends.
        if any_sign.search(readings) and _score(signals, readings) >= threshold:
            yield 0, len(text)

    return Detector(kind, find, None)
