from tests.upgrade.cases.case import Case
from tests.upgrade.shop import TENANT
from tests.upgrade.users import calling

TABLE = b"order,total\n1001,40\n"


class ASentFileStaysInItsThread(Case):
    def leave(self):
        id = self.shop.agora.upload("orders.csv", TABLE, actor=self.user.actor)
        return self.user.chat("Read this", attachments=[{"mediaId": id}]) | {"file": id}

    def finish(self, left):
        assert self.user.open("GET", f"/attachments/{left['file']}").data == TABLE
        self.user.reply(left, "Once more")
        assert "1001,40" in str(self.model.requests[-1])


class AnUnsentFileIsSent(Case):
    def leave(self):
        id = self.shop.agora.upload("orders.csv", TABLE, actor=self.user.actor)
        return self.user.chat("Hello") | {"file": id}

    def finish(self, left):
        self.user.reply(left, "Read this", attachments=[{"mediaId": left["file"]}])
        assert "1001,40" in str(self.model.requests[-1])


class ADocumentIsFoundAndNotIndexedAgain(Case):
    def leave(self):
        assert self.add() == "added"
        return self.user.chat("Lamps warranty?")

    def finish(self, left):
        self.user.chat("Lamps warranty?")
        assert "lasts decades" in str(self.model.requests[-1])
        assert self.add() == "unchanged"

    def add(self):
        text = "# Warranty\n\nWarranty on lamps lasts decades."
        return self.shop.agora.documents.add("warranty", text, tenant=TENANT, url="/help/warranty")


class MemoriesReachANewThread(Case):
    def leave(self):
        self.shop.agora.memories.set("tier", "Is a member.", actor=self.user.actor, pinned=True)
        return self.user.chat(calling(remember={"key": "size", "fact": "Wears 38."}))

    def finish(self, left):
        self.user.chat("Hello")
        assert "Is a member." in str(self.model.requests[-1])
        assert "Wears 38." in str(self.model.requests[-1])
