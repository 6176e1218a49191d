"""Where a history may be cut, and what is carried over the cut verbatim."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from flask_agora.messages import Message, Part, context_part, estimate_tokens

_UNDER_WAY = (
    "[This request is not new. Work on it began in the messages that are left out, so do not "
    "repeat an action that was taken there.]"
)


def boundaries(messages: Sequence[Message]) -> Iterator[int]:
    """The indexes at which a cut separates no call from its result."""
    unanswered: set[str] = set()
    for index, message in enumerate(messages, 1):
        for part in message.parts:
            if part["type"] == "call":
                unanswered.add(part["id"])
            elif part["type"] == "result":
                unanswered.discard(part["call_id"])
        if not unanswered:
            yield index


def choose_cut(messages: Sequence[Message], tokens: float, count: float) -> int:
    """How many of the oldest messages must go for the rest to be within both caps.

    The cut falls where a turn starts if one fits, and else between two steps. A request that
    has no answer yet stays, and so does the last answer, which may be regenerated.
    """
    first, size = len(messages), 0
    while first and len(messages) - first < count:
        size += estimate_tokens([messages[first - 1]])
        if size > tokens:
            break
        first -= 1
    spoken = [index for index, message in enumerate(messages) if message.role != "note"]
    if not (first and spoken):
        return 0
    last = spoken[-1] + (messages[spoken[-1]].role == "tool")
    places = [place for place in boundaries(messages) if place <= last]
    fitting = [place for place in places if place >= first]
    turns = [place for place in fitting if place < len(messages) and messages[place].role == "user"]
    return (turns or fitting or places[-1:] or [0])[0]


def is_standing(part: Part) -> bool:
    return part["type"] == "context" and "key" in part


def without_standing(message: Message) -> Message:
    return replace(message, parts=[part for part in message.parts if not is_standing(part)])


def proposals(messages: Sequence[Message]) -> list[str]:
    """The ids of the calls whose results say that they are pending approval."""
    results = (part for message in messages for part in message.parts if part["type"] == "result")
    return [part["id"] for part in results if part["metadata"]["status"] == "proposed"]


def carried_over(
    gone: Sequence[Message], kept: Sequence[Message], pending: Collection[str], tokens: float
) -> list[Message]:
    """Standing context, the calls that still wait, and the request of a turn that is cut in two.

    Calls that would together pass ``tokens`` are left to the summary, the oldest first.
    """
    standing = {
        part["key"]: part for message in gone for part in message.parts if is_standing(part)
    }
    carried = [Message("user", list(standing.values()))] if standing else []
    waiting: list[Message] = []
    for pair in reversed(list(_calls_with_results(gone, pending))):
        if (tokens := tokens - estimate_tokens(pair)) >= 0:
            waiting[:0] = pair
    following = next((message for message in kept if message.role != "note"), None)
    if following and following.role == "user":
        return carried + waiting
    requests = [message for message in gone if message.role == "user" and message.seq]
    if not requests:
        return carried + waiting
    under_way = Message("user", [context_part(_UNDER_WAY)])
    return [*carried, *waiting, without_standing(requests[-1]), under_way]


def _calls_with_results(
    messages: Sequence[Message], wanted: Collection[str]
) -> Iterator[list[Message]]:
    calls: dict[str, Part] = {}
    for message in messages:
        calls |= {call["id"]: call for call in message.calls}
        for part in message.parts:
            if part["type"] == "result" and part["id"] in wanted:
                yield [Message("assistant", [calls[part["call_id"]]]), Message("tool", [part])]
