"""Views, approvals and questions as surfaces of A2UI's basic catalog."""

import contextlib
import json
import re
from typing import Any

from flask_agora.host.tools import REQUESTER
from flask_agora.messages import Json
from flask_agora.runtime import Runtime
from flask_agora.values.errors import ToolError
from flask_agora.values.shapes import FormView

_MARKDOWN = re.compile(r"[\\`*_\[\]<>#|~&]|^[-+=]|(?<=\d)[.)](?=\s)", re.MULTILINE)


def operation(name: str, surface_id: str, **fields: Any) -> Json:
    return {"version": "v0.9", name: {"surfaceId": surface_id, **fields}}


def create(surface_id: str, catalog_id: str, root: Json, data: Json | None = None) -> list[Json]:
    return [
        operation("createSurface", surface_id, catalogId=catalog_id),
        operation("updateComponents", surface_id, components=_flatten(root)),
        *([operation("updateDataModel", surface_id, path="/", value=data)] if data else []),
    ]


def _flatten(root: Json) -> list[Json]:
    """A2UI wants a flat list, in which parents name their children by id."""
    flat: list[Json] = []

    def add(node: Json) -> Any:
        entry = node | {"id": f"c{len(flat)}" if flat else "root"}
        flat.append(entry)
        if "child" in node:
            entry["child"] = add(node["child"])
        if "children" in node:
            entry["children"] = [add(child) for child in node["children"]]
        return entry["id"]

    add(root)
    return flat


def text(value: str, variant: str = "body") -> Json:
    """A2UI reads text as Markdown, so data is escaped to stay what it is."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", value).replace("\n", "  \n")
    return {"component": "Text", "text": escaped, "variant": variant}


def optional(value: str | None, variant: str = "body") -> list[Json]:
    return [text(value, variant)] if value else []


def column(*children: Json) -> Json:
    return {"component": "Column", "children": list(children)}


def row(*children: Json) -> Json:
    return {"component": "Row", "children": list(children)}


def card(*children: Json) -> Json:
    return {"component": "Card", "child": column(*children)}


def _button(label: str, name: str, context: Json, variant: str = "default") -> Json:
    action = {"event": {"name": f"agora.{name}", "context": context}}
    return {"component": "Button", "child": text(label), "variant": variant, "action": action}


def of_view(runtime: Runtime, view: Json) -> Json:
    from flask_agora.features.genui.plugin import GenerativeUi

    if view["tree"] and (genui := runtime.plugin(GenerativeUi)):
        from flask_agora.web.protocols.component_surfaces import translate

        # Its components may have changed since it was stored.
        with contextlib.suppress(ToolError):
            return translate(genui.catalog.load(view["tree"]))
    return text(view["text"])


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _pairs(values: Json) -> list[Json]:
    return [text(f"{name}: {_plain(value)}") for name, value in values.items()]


def _lines(shown: Json | str | None) -> list[Json]:
    return [text(shown)] if isinstance(shown, str) else _pairs(shown or {})


def of_approval(approval: Json) -> Json:
    details = approval["details"]
    lines = [*_lines(details.get("preview")), *_lines(details.get("notes"))]
    lines += _pairs(approval["arguments"])
    if (previous := details.get("previous")) and previous["preview"] != details.get("preview"):
        lines += [text("This has changed. Before:", "caption"), *_lines(previous["preview"])]
    context = {"interruptId": approval["id"], "revision": approval["revision"]}
    approver = approval["approver"]
    if approver == REQUESTER:
        last = row(
            _button("Approve", "approve", context, "primary"), _button("Reject", "reject", context)
        )
    else:
        roles = approver if isinstance(approver, str) else " or ".join(approver)
        last = text(f"Waiting for approval by {roles}.", "caption")
    return card(text(f"Approve {approval['tool']}?", "h4"), *lines, last)


def of_form(form: Json) -> tuple[Json, Json]:
    """A form's components, and the data that its fields are bound to."""
    questions = form["questions"]
    context = {"interruptId": form["id"]}
    send = _button("Send", "answer", context | {"answers": {"path": "/answers"}}, "primary")
    buttons = row(send, _button("Skip", "skip", context))
    root = card(*optional(form["preamble"]), *map(_field, questions), buttons)
    return root, {"answers": {question["id"]: _initial(question) for question in questions}}


def _field(question: Json) -> Json:
    bound = {"label": question["prompt"], "value": {"path": f"/answers/{question['id']}"}}
    match question["type"]:
        case "boolean":
            return {"component": "CheckBox", **bound}
        case "date":
            return {"component": "DateTimeInput", "enableDate": True, **bound}
        case "select":
            options = [{"label": option, "value": option} for option in question["options"]]
            variant = "multipleSelection" if question["multiple"] else "mutuallyExclusive"
            return {"component": "ChoicePicker", "options": options, "variant": variant, **bound}
    variant = {"textarea": "longText", "number": "number"}.get(question["type"], "shortText")
    return {"component": "TextField", "variant": variant, **bound}


def _initial(question: Json) -> Any:
    default = question["default"]
    if question["type"] == "select":
        return default if isinstance(default, list) else [default] if default else []
    if question["type"] == "boolean":
        return bool(default)
    return "" if default is None else _plain(default)


def answers_of(form: FormView, given: Json) -> Json:
    """A picker's value is always a list, also where one choice is wanted."""
    single = {q["id"] for q in form["questions"] if q["type"] == "select" and not q["multiple"]}
    return {
        id: next(iter(value), None) if id in single and isinstance(value, list) else value
        for id, value in given.items()
    }
