"""Work that was under way, or whose job was still in Redis, when the release was killed."""

import threading

from tests.support.processes import wait_until
from tests.upgrade.cases.case import Case
from tests.upgrade.shop import TENANT
from tests.upgrade.users import LONG_ANSWER, STALL, calling

REFUND = calling(refund={"number": 1, "amount": "12.50"})


def start(agora, user, text, **options):
    """Send a message without waiting for its run. Returns the ids, and the rest of the events."""
    events = agora.stream(text, actor=user.actor, **options)
    return next(events), events


def approve_until_it_hangs(agora, user, run, tool):
    [card] = run["approvals"]
    threading.Thread(
        target=lambda: agora.approve(card["id"], actor=user.actor), daemon=True
    ).start()
    wait_until(lambda: user.effects(tool))


class AQueuedProposalRunsOnce(Case):
    def leave(self):
        return self.user.chat(REFUND)

    def interrupt(self, agora, left):
        card = agora.approve(left["approvals"][0]["id"], actor=self.shop.finance.actor)
        assert card.status == "approved"

    def finish(self, left):
        assert self.user.approval(left["approvals"][0])["status"] == "succeeded"
        assert self.user.effects("refund") == [{"number": 1, "amount": "12.50"}]
        assert self.user.count(left, "refunded") == 1


class AnEditedProposalRunsAsEdited(Case):
    def leave(self):
        return self.user.chat(REFUND)

    def interrupt(self, agora, left):
        edit = {"number": 1, "amount": "8.00"}
        card = agora.approve(
            left["approvals"][0]["id"], actor=self.shop.finance.actor, arguments=edit
        )
        assert card.status == "approved"

    def finish(self, left):
        card = self.user.approval(left["approvals"][0])
        assert (card["status"], card["details"]["proposed"]["amount"]) == ("succeeded", "12.50")
        assert self.user.effects("refund") == [{"number": 1, "amount": "8.00"}]


class AQueuedDetachedAgentAnswersOnce(Case):
    def interrupt(self, agora, left):
        result = agora.ask(calling(start_billing={"task": "Add it up"}), actor=self.user.actor)
        left["threadId"] = result.thread_id
        assert self.user.count(left, "Noted.") == 0

    def finish(self, left):
        assert self.user.count(left, "Noted.") == 1


class AQueuedDocumentIsIndexed(Case):
    def interrupt(self, agora, left):
        text = "Parcels travel overnight."
        assert agora.documents.add("post", text, tenant=TENANT, background=True) == "queued"

    def finish(self, left):
        [passage] = self.shop.agora.documents.search("parcels", actor=self.user.actor)
        assert passage.document_id == "post"


class AQueuedSummaryIsWritten(Case):
    def leave(self):
        run = self.user.chat("Count 0")
        for number in range(1, 6):
            self.user.reply(run, f"Count {number}")
        return run

    def interrupt(self, agora, left):
        agora.ask("Count 6", actor=self.user.actor, thread_id=left["threadId"])

    def finish(self, left):
        self.user.reply(left, "Go on")
        assert "The customer counted." in str(self.model.requests[0]["messages"])


class AnUndeliveredSignalIsDelivered(Case):
    def leave(self):
        return self.user.chat(REFUND)["approvals"][0]

    def interrupt(self, agora, left):
        self.shop.app.config["RECEIVER_FAILS"] = True
        self.shop.finance.approve(left)
        self.shop.app.config["RECEIVER_FAILS"] = False
        assert self.user.effects("settled") == []

    def finish(self, left):
        assert self.user.effects("settled") == [{"id": left["id"], "status": "succeeded"}]
        assert len(self.user.effects("refund")) == 1


class ARunKilledMidAnswerFinishesAndSoDoesItsQueue(Case):
    def interrupt(self, agora, left):
        left["first"], events = start(agora, self.user, STALL)
        next(event for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")
        thread = left["first"]["threadId"]
        agora.stream("Next", actor=self.user.actor, thread_id=thread)
        [left["queued"]] = self.user.get(f"/threads/{thread}/queue")["items"]

    def finish(self, left):
        assert self.user.run(left["queued"])["status"] == "completed"
        said = [m["content"] for m in self.user.messages(left["first"]) if m["role"] != "reasoning"]
        assert said == [STALL, LONG_ANSWER, "Next", "Noted."]


class ARunKilledInAReadReadsAgain(Case):
    def interrupt(self, agora, left):
        left |= start(agora, self.user, calling(find_order={"number": 1}))[0]
        wait_until(lambda: self.user.effects("find_order"))

    def finish(self, left):
        assert "40.00" in self.user.answer(left)
        assert len(self.user.effects("find_order")) == 2


class ARunKilledInAnActionIsToldThatItIsUnknown(Case):
    def leave(self):
        return self.user.chat(calling(cancel_order={"number": 1}))

    def interrupt(self, agora, left):
        approve_until_it_hangs(agora, self.user, left, "cancel_order")

    def finish(self, left):
        assert self.user.approval(left["approvals"][0])["status"] == "unknown"
        assert "unknown" in self.user.answer(left)
        assert len(self.user.effects("cancel_order")) == 1


class AKilledIdempotentActionRunsAgainWithTheSameKey(Case):
    def leave(self):
        return self.user.chat(calling(charge={"cents": 5}))

    def interrupt(self, agora, left):
        approve_until_it_hangs(agora, self.user, left, "charge")

    def finish(self, left):
        assert self.user.answer(left) == "Results: Charged"
        first, second = self.user.effects("charge")
        assert first == second
