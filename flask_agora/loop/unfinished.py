"""What the model is told of replies that were cut short, and of turns that it refused."""

from flask_agora.messages import Message, Part, context_part
from flask_agora.runs import stop_reasons

LAST_STEP = (
    "[This turn has reached its limit of steps, so tools are switched off. Answer with what you "
    "have, and be clear about anything that is left undone.]"
)
_WORDS = {
    "max_tokens": "Your last reply was cut off at the limit on output tokens.",
    "max_steps": "Your last turn reached its limit of steps. Tools are available again.",
    "context_window": "Your last reply was cut off because the context window was full.",
    "empty": "Your last reply was empty, so the user got no answer.",
}
_GO_ON = "If you are asked to continue, go on from there, without repeating what is done."
_CUT_CALL = (
    "Your last reply was cut off in the middle of a tool call, so none of its calls ran. "
    "Call again with shorter arguments, or split the work into several steps."
)
_REFUSED = "A request that was declined is left out here, with its turn."


def extend_prompt(prompt: list[Message], message: Message) -> None:
    """Add a stored message. A refusal instead takes its whole turn out of ``prompt``."""
    reason, cut_call = stop_reasons.of_message(message), stop_reasons.has_cut_call(message)
    if reason == "refusal":
        _leave_out_turn(prompt, message)
    elif reason or cut_call:
        if message.text.strip():
            prompt.append(message)
        words = [_WORDS[reason], _GO_ON] if reason else []
        prompt.append(_after(message, [*words, _CUT_CALL] if cut_call else words))
    else:
        prompt.append(message)


def _leave_out_turn(prompt: list[Message], refusal: Message) -> None:
    """A model goes on refusing for as long as the cause is in its prompt."""
    start = max((i for i, m in enumerate(prompt) if m.role == "user" and m.run_id), default=0)
    turn = prompt[start:]
    parts = [part for message in turn for part in message.parts]
    stand_in = _after(refusal, [_REFUSED, *_calls_made(parts)])
    # Standing context is given only when it changes, so later turns depend on this copy.
    stand_in.parts[:0] = [part for part in parts if part["type"] == "context" and "key" in part]
    prompt[start:] = [stand_in, *(message for message in turn if message.role == "note")]


def _calls_made(parts: list[Part]) -> list[str]:
    """Only names and statuses: enough not to repeat an action, and none of the refused content."""
    names = {part["id"]: part["name"][:64] for part in parts if part["type"] == "call"}
    return [
        f"It called {names[part['call_id']]} ({part['metadata']['status']})."
        for part in parts
        if part.get("call_id") in names
    ]


def _after(message: Message, sentences: list[str]) -> Message:
    # The id is derived, since a memo is used only while its messages are equal.
    part = context_part(f"[{' '.join(sentences)}]")
    return Message("user", [part], f"{message.id}-stop", seq=message.seq)
