"""Lets a turn work on the new messages of a long thread, not on all of them again."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from flask_agora.messages import Message, estimate_tokens

State = TypeVar("State")


class Memo:
    """Caches values derived from the messages before the user's last one, which do not change.

    A value is used only while those messages are still equal, so it is never out of date.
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
        stable = len(messages) - 1
        while stable > 0 and messages[stable].role != "user":
            stable -= 1
        if stable <= 0:
            return extend(start, messages)
        was_given, known, state = self._folds.get(name, (given, [], start))
        # Comparing is quick, since a list checks its items for identity first.
        if was_given != given or len(known) > stable or messages[: len(known)] != known:
            known, state = [], start
        state = extend(state, messages[len(known) : stable])
        self._folds[name] = given, messages[:stable], state
        return extend(state, messages[stable:])

    def once(self, key: Hashable, load: Callable[[], State]) -> State:
        """Cache another value that depends only on those messages."""
        if key not in self._loaded:
            self._loaded[key] = load()
        return cast(State, self._loaded[key])

    def tokens(self, name: str, messages: list[Message]) -> int:
        return self.fold(name, messages, 0, lambda total, more: total + estimate_tokens(more))
