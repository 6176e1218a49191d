"""Reads permissions from a mapping or a YAML file. Each `ValueError` names the place at fault."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from flask_agora.governance.permissions import MODES, PermissionRule, Permissions

if TYPE_CHECKING:
    import yaml

_LISTS = ("allow", "ask", "deny")


class _Item(NamedTuple):
    place: str
    value: Any
    """Text, ``None``, or a list of items."""


def read(source: object) -> Permissions:
    if isinstance(source, Mapping):
        return _build(_from_mapping(source))
    if isinstance(source, str | os.PathLike):
        return _build(_from_file(Path(source)))
    raise ValueError("give a mapping with mode, allow, ask and deny, or the path of a YAML file")


def _build(entries: Iterator[tuple[object, _Item]]) -> Permissions:
    found: dict[Any, Any] = {}
    for key, (place, value) in entries:
        if key in found:
            raise ValueError(f"{place}: {key} is given twice; put all of it in one place")
        if key == "mode":
            if value not in MODES:
                raise ValueError(f"{place}: the mode must be one of {', '.join(MODES)}")
            found[key] = value
        elif key not in _LISTS:
            raise ValueError(f"{place}: {key!r} is not a key. The keys: mode, {', '.join(_LISTS)}")
        elif value is None or isinstance(value, list):
            found[key] = tuple(map(_rule, value or ()))
        else:
            raise ValueError(f"{place}: {key} must be a list of rules")
    return Permissions(**found)


def _rule(item: _Item) -> PermissionRule:
    if not isinstance(item.value, str):
        raise ValueError(f"{item.place}: a rule is one line of text; quote one that holds ': '")
    return PermissionRule.parse(item.value, item.place)


def _from_mapping(source: Mapping[Any, Any]) -> Iterator[tuple[object, _Item]]:
    for key, value in source.items():
        if isinstance(value, list | tuple):
            value = [_Item(f"{key}[{index}]", each) for index, each in enumerate(value)]
        yield key, _Item(str(key), value)


def _from_file(path: Path) -> Iterator[tuple[object, _Item]]:
    """Parse to YAML nodes, which keep line numbers and duplicate keys."""
    import yaml

    def place(node: yaml.Node) -> str:
        return f"{path}, line {node.start_mark.line + 1}"

    def value(node: yaml.Node) -> Any:
        if node.tag == "tag:yaml.org,2002:null":
            return None
        # A line that is indented too far would be read as part of the one above.
        if isinstance(node, yaml.ScalarNode) and node.start_mark.line == node.end_mark.line:
            return node.value
        return node

    root = _compose(path)
    if isinstance(root, yaml.MappingNode) and [k.value for k, _ in root.value] == ["permissions"]:
        root = root.value[0][1]
    if not isinstance(root, yaml.MappingNode):
        where = place(root) if root else f"{path}, line 1"
        raise ValueError(f"{where}: expected keys such as 'mode:' and 'deny:'")
    for key, node in root.value:
        if isinstance(node, yaml.SequenceNode):
            yield key.value, _Item(place(key), [_Item(place(n), value(n)) for n in node.value])
        else:
            yield key.value, _Item(place(key), value(node))


def _compose(path: Path) -> "yaml.Node | None":
    import yaml

    try:
        data = path.read_bytes()
        node: yaml.Node | None = yaml.compose(data, yaml.SafeLoader)
    except OSError as error:
        raise ValueError(f"{path.absolute()} cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        opened = error.context_mark
        since = f", {error.context} from line {opened.line + 1}" if opened else ""
        raise ValueError(f"{path}, line {line}: {error.problem}{since}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise ValueError(f"{path}, line {line}: {error.reason}; save it as UTF-8 text") from None
    return node
