"""Lets a turn work on the new messages of a long thread, not on all of them again."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from flask_agora.messages import Message, estimate_tokens

State = TypeVar("State")


class Memo:
    """What was worked out from the messages before the user's last one, which no longer change.

    It is used only while those messages are still equal, so it can never be out of date.
    """

    def __init__(self) -> None:
        self._folds: dict[str, tuple[Any, list[Message], Any]] = {}
        self._loaded: dict[Hashable, object] = {}

    def fold(
        self,
        name: str,
        messages: list[Message],
        start: State,
        extend: Callable[[State, list[Message]], State],
        given: object = None,
    ) -> State:
        """Equal to ``extend(start, messages)``.

        `extend` must leave its arguments as they are, and give the same result in several steps
        as in one. Whatever else it depends on is `given`.
        """
        settled = len(messages) - 1
        while settled > 0 and messages[settled].role != "user":
            settled -= 1
        if settled <= 0:
            return extend(start, messages)
        was_given, known, state = self._folds.get(name, (given, [], start))
        # Comparing is quick, since a list first looks whether its items are the same objects.
        if was_given != given or len(known) > settled or messages[: len(known)] != known:
            known, state = [], start
        state = extend(state, messages[len(known) : settled])
        self._folds[name] = given, messages[:settled], state
        return extend(state, messages[settled:])

    def once(self, key: Hashable, load: Callable[[], State]) -> State:
        """Something else about those messages that never changes."""
        if key not in self._loaded:
            self._loaded[key] = load()
        return cast(State, self._loaded[key])

    def tokens(self, name: str, messages: list[Message]) -> int:
        return self.fold(name, messages, 0, lambda total, more: total + estimate_tokens(more))
