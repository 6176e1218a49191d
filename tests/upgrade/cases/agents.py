from pydantic import BaseModel

from tests.upgrade.cases.case import Case
from tests.upgrade.users import calling

CANCEL = calling(cancel_order={"number": 1})


class Verdict(BaseModel):
    cancelled: bool


class AFormIsAnswered(Case):
    def leave(self):
        size = {"id": "size", "prompt": "Which size?", "type": "select", "options": ["S", "XL"]}
        return self.user.chat(calling(ask={"questions": [size]}))

    def finish(self, left):
        path = f"/questions/{left['questions'][0]['id']}/answer"
        self.user.post(path, 422, answers={"size": "M"})
        self.user.post(path, answers={"size": "XL"})
        assert "XL" in self.user.answer(left)


class AnIntakeIsAnswered(Case):
    def leave(self):
        return self.user.chat("Take it back", agent="returns")

    def finish(self, left):
        self.shop.agora.answer(left["questions"][0]["id"], {"order": 1001}, actor=self.user.actor)
        assert "1001" in self.user.answer(left)
        assert self.user.reply(left, "Thanks")["questions"] == []


class AnAnsweredIntakeIsNotAskedAgain(Case):
    def leave(self):
        run = self.user.chat("Take it back", agent="returns")
        self.user.post(f"/questions/{run['questions'][0]['id']}/answer", answers={"order": 1})
        return run

    def finish(self, left):
        assert self.user.reply(left, "Thanks")["questions"] == []


class ARunThatWaitedGivesItsTypedResult(Case):
    def leave(self):
        result = self.shop.agora.ask(CANCEL, actor=self.user.actor, output=Verdict)
        return self.user.run({"runId": result.run_id})

    def finish(self, left):
        self.shop.agora.approve(left["approvals"][0]["id"], actor=self.user.actor)
        result = self.shop.agora.run(left["runId"], actor=self.user.actor)
        assert result.status == "completed"
        assert Verdict.model_validate(result.output).cancelled


class ASubAgentGetsItsApproval(Case):
    def leave(self):
        return self.user.chat(calling(ask_billing={"task": CANCEL}))

    def finish(self, left):
        self.user.approve(left["approvals"][0])
        assert self.user.answer(left) == "Results: Results: Cancelled 1"
        assert self.user.effects("cancel_order") == [{"number": 1}]


class ACancelReachesAWaitingSubAgent(Case):
    def leave(self):
        return self.user.chat(calling(ask_billing={"task": CANCEL}))

    def finish(self, left):
        self.user.post(f"/runs/{left['runId']}/cancel")
        [card] = left["approvals"]
        assert self.user.run(left)["status"] == self.user.approval(card)["status"] == "cancelled"


class ADetachedAgentGetsItsApproval(Case):
    def leave(self):
        return self.user.run(self.user.chat(calling(start_billing={"task": CANCEL})))

    def finish(self, left):
        self.user.approve(left["approvals"][0])
        assert self.user.count(left, "Cancelled 1") == 1


class AnOrchestratedAgentGetsItsApprovalAndKeepsItsConversation(Case):
    def leave(self):
        spawn = {"label": "clerk", "agent": "billing", "task": CANCEL}
        return self.user.chat(calling(spawn_agent=spawn, wait_for_agents={"labels": ["clerk"]}))

    def finish(self, left):
        self.user.approve(left["approvals"][0])
        assert "Cancelled 1" in self.user.answer(left)
        send = {"label": "clerk", "message": "Is that all?"}
        message = calling(send_to_agent=send, wait_for_agents={"labels": ["clerk"]})
        assert "Noted." in self.user.reply(left, message)["text"]
        to_the_clerk = [each for each in self.model.requests if "handle money" in each.system]
        assert "Cancelled 1" in str(to_the_clerk[-1]["messages"])
