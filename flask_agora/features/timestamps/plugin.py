"""Shows the model when each of the user's messages was sent."""

import logging
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from flask_agora.features.timestamps.settings import TimestampSettings
from flask_agora.host.callbacks import as_text
from flask_agora.messages import Message, context_part
from flask_agora.providers.base import ModelRequest
from flask_agora.runs.active import ActiveRun
from flask_agora.runs.hook_protocols import AddsInstructions, FiltersPrompt, OnSend
from flask_agora.runs.submission import Submission
from flask_agora.values.memo import Memo

log = logging.getLogger(__name__)


class Timestamps(OnSend, AddsInstructions, FiltersPrompt):
    def __init__(self, settings: TimestampSettings) -> None:
        assert settings.timestamps
        self._settings = settings.timestamps

    def send(self, submission: Submission) -> None:
        # A queued message is stored only when its turn comes.
        submission.metadata.setdefault("sentAt", datetime.now(UTC).isoformat())

    def instructions(self, run: ActiveRun) -> str:
        return (
            "A label before each of the user's messages says when it was sent. Words such as "
            "'now' and 'yesterday' are relative to it. Do not write such labels yourself."
        )

    def prompt(self, run: ActiveRun, request: ModelRequest) -> None:
        if callable(self._settings.time_zone) or callable(self._settings.format):
            with run.host():
                self._label_all(run, request)
        else:
            self._label_all(run, request)

    def _label_all(self, run: ActiveRun, request: ModelRequest) -> None:
        zone = self._zone(run)

        def label(done: list[Message], more: list[Message]) -> list[Message]:
            return done + [self._labelled(message, zone) for message in more]

        # The host's function may give another label as time goes by.
        memo = Memo() if callable(self._settings.format) else request.memo
        request.messages = memo.fold("timestamps", request.messages, [], label, zone)

    def _zone(self, run: ActiveRun) -> tzinfo:
        zone = self._settings.time_zone
        try:
            chosen = zone(run.actor) if callable(zone) else zone
            return chosen if isinstance(chosen, tzinfo) else ZoneInfo(chosen) if chosen else UTC
        except Exception as error:
            # It may come from the user's profile, and the label is still true in UTC.
            log.warning("The actor has no valid time zone, so timestamps are in UTC: %r", error)
            return UTC

    def _labelled(self, message: Message, zone: tzinfo) -> Message:
        # Summaries and notes have no time: nobody sent them.
        if message.role != "user" or not message.created_at:
            return message
        if label := self._label(_sent_at(message, zone)):
            return replace(message, parts=[context_part(label), *message.parts])
        return message

    def _label(self, moment: datetime) -> str:
        format = self._settings.format
        if isinstance(format, str):
            return moment.strftime(format)
        if format:
            try:
                return as_text(format(moment), "The format of AGORA_TIMESTAMPS")
            except Exception:
                log.exception("The format of AGORA_TIMESTAMPS failed, so the usual label is used.")
        return f"[sent {moment.isoformat(timespec='minutes')}]"


def _sent_at(message: Message, zone: tzinfo) -> datetime:
    try:
        return datetime.fromisoformat(message.metadata["sentAt"]).astimezone(zone)
    except (KeyError, OverflowError):
        return datetime.fromtimestamp(message.created_at, zone)
