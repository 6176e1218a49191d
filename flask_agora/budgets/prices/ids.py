"""The many spellings of one model's id."""

import re
from typing import Literal

_ARN = re.compile(r"arn:aws[a-z-]*:bedrock:[^:]*:[^:]*:(?:foundation-model|inference-profile)/")
_REGION = re.compile(r"(?:us-gov|cn)-[a-z]+-\d/")
_GEOGRAPHY = re.compile(r"(?:global|us|us-gov|eu|apac|au|jp|ca|in)\.(?=[a-z-]+\.)")
_SHORTER = (_GEOGRAPHY, re.compile(r".*/"), re.compile(r"anthropic\."))
_VERSION = re.compile(r"(?:[-@]\d{8}|-\d{4}-\d\d-\d\d)?(?:-v\d+(?::\d+)?)?$")


def partition(model: str) -> Literal["govcloud", "china"] | None:
    """The part of AWS that has a price list of its own, if the model runs in one."""
    if model.startswith(("arn:aws-us-gov:", "us-gov.", "us-gov-")):
        return "govcloud"
    if model.startswith(("arn:aws-cn:", "cn.")) or _REGION.match(model):
        return "china"
    return None


def bare(model: str) -> str:
    """The id without ``openai:``, or the ARN or region around a Bedrock id."""
    model = model.removeprefix("openai:")
    wrapper = _ARN.match(model) or _REGION.match(model)
    return model[wrapper.end() :] if wrapper else model


def shorter_forms(model: str) -> list[str]:
    """From the id itself down to the family's name, such as ``claude-sonnet-4-5``."""
    forms = [model, bare(model)]
    for prefix in _SHORTER:
        if found := prefix.match(forms[-1]):
            forms.append(forms[-1][found.end() :])
    forms.append(_VERSION.sub("", forms[-1], count=1))
    return list(dict.fromkeys(forms))


def spellings(model: str) -> list[str]:
    """The keys under which a host may have priced this model, the most exact first."""
    model = model.removeprefix("openai:")
    if not partition(model):
        return shorter_forms(model)
    # A shorter form could be the same host's price for the commercial model.
    inner = bare(model)
    return [model, inner] if partition(inner) or _REGION.match(model) else [model]
