import json
import re
import time
from unittest import mock

import pytest

from tests.upgrade.cases.case import Case
from tests.upgrade.shop import CATALOG
from tests.upgrade.users import calling


class AThreadGoesOnWithItsHistoryAndPersona(Case):
    def leave(self):
        run = self.user.chat("Olá, 世界 🙂", persona="brief", pageContext={"page": "/orders"})
        self.user.reply(run, calling(find_order={"number": 1}, no_such_tool={}))
        self.user.open("PATCH", f"/threads/{run['threadId']}", json={"title": "Orders"})
        return run

    def finish(self, left):
        self.user.reply(left, "Thanks")
        request = self.model.requests[-1]
        assert "Answer in one line." in request.system
        assert "Olá, 世界 🙂" in str(request["messages"][0])
        found, refused = request.blocks("tool_result")
        assert json.loads(found["content"]) == {"number": 1, "total": "40.00"}
        assert refused["is_error"]


class AResendAttachesToTheSameRun(Case):
    def leave(self):
        return self.send("Hello").json

    def finish(self, left):
        assert self.send("Hello").json["runId"] == left["runId"]
        assert self.send("Other", expect=422).json["code"] == "idempotency_mismatch"

    def send(self, message, expect=200):
        headers = {"Idempotency-Key": "once"}
        return self.user.open("POST", "/chat", expect, json={"message": message}, headers=headers)


class AnAnswerIsRegenerated(Case):
    def leave(self):
        return self.user.chat("Hello")

    def finish(self, left):
        self.user.reply(left, "", regenerate=True)
        assert self.user.count(left, "Noted.") == 1


class AForkGoesOnApartFromItsThread(Case):
    def leave(self):
        run = self.user.chat("First")
        last = self.user.messages(run)[-1]
        self.user.reply(run, "Second")
        fork = self.user.post(f"/threads/{run['threadId']}/fork", 201, messageId=last["id"])
        return {"threadId": fork["id"]}

    def finish(self, left):
        self.user.reply(left, "Third")
        sent = str(self.model.requests[-1]["messages"])
        assert ("First" in sent, "Second" in sent) == (True, False)


class FeedbackCanBeChanged(Case):
    def leave(self):
        run = self.user.chat("Hello")
        self.rate(run, value="down", comment="Too short")
        return run

    def finish(self, left):
        assert "Too short" in str(self.user.messages(left)[-1])
        self.rate(left, value=None)
        assert "Too short" not in str(self.user.messages(left)[-1])

    def rate(self, run, **body):
        path = f"/threads/{run['threadId']}/messages/{self.user.messages(run)[-1]['id']}/feedback"
        assert self.user.open("POST", path, expect=None, json=body).status_code < 300


class AThreadDeletedLongAgoStaysHiddenAndIsKept(Case):
    def leave(self):
        run = self.user.chat("Forget this")
        with mock.patch("time.time", return_value=time.time() - 90 * 24 * 3600):
            self.user.open("DELETE", f"/threads/{run['threadId']}", expect=None)
        return run

    def finish(self, left):
        self.user.get(f"/threads/{left['threadId']}", 404)
        assert "Forget this" in str(self.shop.admin.get(f"/governance/threads/{left['threadId']}"))


class ATruncatedResultIsReadToItsEnd(Case):
    def leave(self):
        return self.user.chat(calling(catalog={}))

    def finish(self, left):
        id, offset = re.search(r'id "(\w+)" and offset (\d+)', left["text"]).groups()
        rest = self.user.reply(left, calling(read_result={"id": id, "offset": int(offset)}))
        assert CATALOG[100:] in rest["text"]


class ACompactedThreadKeepsItsSummary(Case):
    def leave(self):
        run = self.user.chat("Count 0")
        for number in range(1, 7):
            self.user.reply(run, f"Count {number}")
        return run

    def finish(self, left):
        self.user.reply(left, "Go on")
        [request] = self.model.requests
        sent = str(request["messages"])
        assert "The customer counted." in sent
        assert ("Count 0" in sent, "Count 6" in sent) == (False, True)


class APlaceholderIsRestored(Case):
    def leave(self):
        run = self.user.chat("I am at customer@shop.example")
        return run | {"placeholder": self.placeholder(run)}

    def finish(self, left):
        message = calling(send_receipt={"to": left["placeholder"]})
        self.user.approve(self.user.chat(message, threadId=left["threadId"])["approvals"][0])
        assert self.user.effects("send_receipt") == [{"to": "customer@shop.example"}]
        assert self.placeholder(self.user.chat("At customer@shop.example")) == left["placeholder"]
        assert "customer@shop.example" not in str(self.model.requests)

    def placeholder(self, run):
        return re.search(r"\[EMAIL_\w+]", self.user.messages(run)[0]["content"])[0]


class SpendingAddsToTheBudgetAndTheLedger(Case):
    def leave(self):
        return self.user.chat("Hello")

    def finish(self, left):
        before = self.used_this_month()
        cost = self.user.reply(left, "Again")["usage"]["costUsd"]
        assert self.used_this_month() == pytest.approx(before + cost)
        spenders = self.shop.admin.get("/governance/spend/actor?limit=200")["items"]
        [mine] = [each for each in spenders if each["actor"] == self.user.id]
        assert mine["requests"] == 2
        assert mine["costUsd"] == pytest.approx(left["usage"]["costUsd"] + cost)

    def used_this_month(self):
        windows = self.user.get("/quota")["windows"]
        return next(
            w["usedUsd"] for w in windows if (w["scope"], w["period"]) == ("actor", "month")
        )
