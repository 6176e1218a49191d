"""Whatever its parameters' types, an action gets what a read would, and what its card shows."""

import copy
import dataclasses
import random
import re
from collections import Counter
from collections.abc import Iterator

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr

from tests.loop.actions.argument_types import some_signature
from tests.loop.actions.scripted import ask_for

SIGNATURES = 30
DRAWN = re.compile(r"drawn-\d+")
MASK = str(SecretStr("any"))


def facts(value, path=()):
    """All that a function could tell about a value, as pairs of a path and a text."""
    yield (*path, "type"), type(value).__name__
    if isinstance(value, BaseModel):
        yield (*path, "fields set"), repr(sorted(value.model_fields_set))
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = vars(value)
    elif isinstance(value, list | tuple | Iterator):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from facts(item, (*path, repr(key)))
    elif isinstance(value, set | frozenset):
        yield (*path, "value"), repr(sorted(list(facts(item)) for item in value))
    else:
        is_secret = isinstance(value, SecretStr | SecretBytes)
        yield (*path, "value"), repr(value.get_secret_value() if is_secret else value)


def differences(one, other):
    """The paths at which they differ, other than by what a default factory drew."""
    one, other = ({p: DRAWN.sub("drawn", text) for p, text in f.items()} for f in (one, other))
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}


def leaves(shown):
    """Each JSON scalar, as its container and its key."""
    for key, item in shown.items() if isinstance(shown, dict) else enumerate(shown):
        yield from leaves(item) if isinstance(item, dict | list) else [(shown, key)]


def another(value):
    if isinstance(value, int | float):
        return not value if isinstance(value, bool) else value + 1000
    if re.match(r"\d", value or ""):
        return f"1{value[1:]}" if value.startswith("2") else f"2{value}"
    return {"red": "blue", "PT1M30S": "PT5M"}.get(value, "edited")


class Pair:
    """A read and an action with one generated signature."""

    def __init__(self, host, seed, mode):
        self.host, self.seed, self.calls = host, seed, []
        self.chance = random.Random(seed)
        signature, self.given = some_signature(self.chance)

        def record(**values):
            self.calls.append(dict(facts(values)))

        record.__signature__ = signature
        host.agora.tool(name=f"read{seed}")(record)
        host.agora.action(name=f"act{seed}", mode=mode)(record)

    def __repr__(self):
        return f"<seed {self.seed}, given {self.given}>"

    def read(self):
        answer = ask_for(self.host, f"read{self.seed}", **self.given)
        assert self.calls, (self, self.host.user().messages(answer["threadId"]))
        return self.calls.pop()

    def propose(self):
        [card] = ask_for(self.host, f"act{self.seed}", **self.given)["approvals"]
        return card

    def approve(self, card, **body):
        return self.host.user().approve(card["id"], revision=card["revision"], **body)

    def executed(self, card):
        """What the action got, which has every drawn value that the card shows, and no mask."""
        card = self.host.user().get(f"/approvals/{card['id']}").json
        assert (card["status"], len(self.calls)) == ("succeeded", 1), (self, card)
        got = self.calls.pop()
        assert set(DRAWN.findall(str(card["arguments"]))) <= set(DRAWN.findall(str(got))), self
        assert MASK not in str(got), self
        return got


@pytest.fixture(params=["blocking", "independent", "blocking, hooked", "independent, hooked"])
def pairs(request, host):
    mode, _, hooked = request.param.partition(", ")
    if hooked:
        host.agora.hook("before_tool")(lambda call: None)
    first = request.param_index * SIGNATURES
    return [Pair(host, seed, mode) for seed in range(first, first + SIGNATURES)]


def test_an_approved_action_gets_the_values_that_a_read_gets(pairs):
    drawn = 0
    for pair in pairs:
        read, card = pair.read(), pair.propose()
        assert pair.approve(card).json["arguments"] == card["arguments"], pair
        assert not differences(read, pair.executed(card)), pair
        drawn += bool(DRAWN.search(str(card["arguments"])))
    assert drawn >= 5


def test_an_edit_changes_its_field_alone_or_is_refused_or_asked_again(pairs):
    outcomes = Counter(edit_one_field(pair) for pair in pairs)
    assert outcomes["ran"] >= len(pairs) / 3, outcomes


def edit_one_field(pair):
    read, card = pair.read(), pair.propose()
    typed = copy.deepcopy(card["arguments"])
    if not (choices := list(leaves(typed))):
        return "nothing shown"
    container, key = pair.chance.choice(choices)
    container[key] = another(container[key])
    answer = pair.approve(card, arguments=typed)
    if answer.status_code == 422:
        assert pair.calls == [], pair
        return "refused"
    assert answer.status_code == 200, (pair, typed, answer.json)
    if answer.json["status"] == "pending":
        assert (pair.calls, answer.json["revision"]) == ([], 2), pair
        pair.approve(answer.json)
        pair.executed(card)
        return "asked again"
    got = pair.executed(card)
    changed = [path[:-1] for path in differences(read, got) if path[-1] == "value"]
    assert len(changed) == 1, (pair, typed, changed)
    # Only the field and the models around it may differ in type or in which fields are set.
    assert all(path[:-1] == changed[0][: len(path) - 1] for path in differences(read, got)), pair
    assert set(DRAWN.findall(str(got))) >= drawn_in_fields(typed), pair
    return "ran"


def drawn_in_fields(shown):
    found = (container[key] for container, key in leaves(shown) if key != "summary")
    return set(DRAWN.findall(str(list(found))))
