import functools
import re

import pytest
from flask_babel import Babel, lazy_gettext

from tests.support.model_server import call

TEXT = """\
---
name: refunds
description: Use when: a café's customer asks about order #12 — at once.
metadata:
  version: 1.10
---

# Refunds

At most 100 € without a manager.

---
"""
DESCRIPTION = "Use when: a café's customer asks about order #12 — at once."
BODY = "# Refunds\n\nAt most 100 € without a manager.\n\n---"


@pytest.fixture
def write(tmp_path):
    def write(path, content=TEXT):
        file = tmp_path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return write


@pytest.fixture
def host(make_host, tmp_path):
    return make_host(AGORA_SKILLS=tmp_path / "skills")


def names(host):
    return [skill["name"] for skill in host.user().get("/skills").json["items"]]


def check(host):
    return host.app.test_cli_runner().invoke(args=["agora", "check"]).output


def load(host, model, user="customer", **arguments):
    model.script([call("skill", **arguments), "Done."])
    host.user(user).chat()
    return model.requests[-1].results[0]


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        ("\n" + TEXT.replace("---\nname", "--- \nname")).encode(),
        TEXT.replace("name: refunds\n", "").encode(),
        TEXT.replace("customer asks", "customer\n    asks").encode(),
        TEXT.replace("description: ", "description: >\n  ").encode(),
        TEXT.replace(DESCRIPTION, f'"{DESCRIPTION}"').encode(),
    ],
    ids=range(11),
)
def test_a_skill_reads_the_same_however_it_was_saved(host, model, write, content):
    write("skills/refunds/SKILL.md", content)
    assert load(host, model, name="refunds") == BODY
    assert model.requests[0].system.endswith(f"\n- refunds: {DESCRIPTION}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# No header", "two '---' lines"),
        ("---\nname: a\n---\nText", "description"),
        ("---\nname: [a\ndescription: b\n---\n", "line"),
        ("---\nname: a/b\ndescription: b\n---\n", "name"),
        (TEXT + "x" * 2**20, "larger than"),
    ],
    ids=range(5),
)
def test_a_bad_skill_is_left_out_and_named_with_its_fault(host, write, caplog, content, cause):
    write("skills/broken/SKILL.md", content)
    write("skills/refunds/SKILL.md")
    assert host.user().chat()["status"] == "completed"
    assert names(host) == ["refunds"]
    assert re.search(f"broken/SKILL.md: .*{cause}", caplog.text)
    assert re.search(f"fail skills .*broken/SKILL.md: .*{cause}", check(host))


def test_a_long_description_is_listed_whole_and_an_endless_one_is_cut(host, model, write):
    long = "Use when asked. " * 66 + "And only so."
    write("skills/refunds/SKILL.md", TEXT.replace(DESCRIPTION, long))
    write("skills/endless/SKILL.md", f"---\ndescription: {long * 100}\n---\nGo")
    assert (len(long), load(host, model, name="refunds")) == (1068, BODY)
    assert model.requests[0].system.endswith(f"- refunds: {long}")
    assert len(model.requests[0].system) < 6000


def test_a_missing_folder_a_repeated_name_and_too_many_skills_stop_nothing(
    make_host, write, tmp_path
):
    for folder, name in (("one", "a"), ("two", "a"), ("three", "b"), ("four", "c")):
        write(f"skills/{folder}/SKILL.md", TEXT.replace("name: refunds", f"name: {name}"))
    folders = [tmp_path / "missing", tmp_path / "skills"]
    host = make_host(AGORA_SKILLS={"folders": folders, "max_skills": 2})
    assert names(host) == ["a", "b"]
    found = check(host)
    assert all(words in found for words in ("does not exist", "both hold", "max_skills"))


GOOD = {"name": "audit", "description": "Audits.", "instructions": "Go"}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"name": "a/b", "description": "B", "instructions": "Go"}, "name"),
        ({"name": "b", "description": None, "instructions": "Go"}, "description"),
        ({"name": "b", "description": "B"}, "instructions"),
        ({"name": "b", "description": "B", "instructions": object()}, "object"),
        (GOOD | {"name": "b", "scope": "user"}, "scope"),
        ({"folder": None}, "name"),
        (object(), "object"),
    ],
)
def test_a_bad_provided_skill_is_left_out_and_named(make_host, caplog, bad, cause):
    host = make_host()
    host.agora.skill_provider(functools.partial(lambda skills, actor: skills, [bad, GOOD]))
    assert host.user().chat()["status"] == "completed"
    assert names(host) == ["audit"]
    assert cause in caplog.text
    assert re.search(f"fail skills .*{cause}", check(host))


def test_a_provider_that_raises_does_not_take_the_other_skills_away(make_host, model, caplog):
    host = make_host()
    Babel(host.app)
    host.agora.skill_provider(lambda actor: actor.attributes["skills"])
    host.agora.skill_provider(lambda actor: GOOD | {"id": 3, "instructions": lazy_gettext("Go")})
    assert load(host, model, name="audit") == "Go"
    assert "KeyError" in caplog.text


def test_the_model_reads_a_skills_own_files_and_no_others(host, model, write):
    folder = write("skills/refunds/SKILL.md").parent
    write("skills/refunds/references/limits.md", "Fifty.")
    write("skills/refunds/.env", "Private.")
    outside = write("private.txt", "Private.")
    (folder / "link.txt").symlink_to(outside)
    assert load(host, model, name="refunds").endswith("Files of this skill: references/limits.md")
    assert load(host, model, name="refunds", file="references/limits.md") == "Fifty."
    for file in ("../../private.txt", str(outside), "link.txt", ".env"):
        assert load(host, model, name="refunds", file=file) == "This skill has no such file."


def test_a_provider_gives_each_actor_their_own_and_the_narrowest_wins(host, model, write, tmp_path):
    write("skills/refunds/SKILL.md")
    write("tenants/a/refunds/SKILL.md", TEXT.replace("100", "500"))

    @host.agora.skill_provider
    def skills(actor):
        yield {"folder": tmp_path / "tenants" / str(actor.tenant), "scope": "tenant"}
        if "finance" in actor.roles:
            yield {
                "name": "audit",
                "description": "Audits.",
                "instructions": "Go",
                "scope": "actor",
            }

    assert "500 €" in load(host, model, name="refunds")
    assert "100 €" in load(host, model, "customer-b", name="refunds")
    assert load(host, model, name="audit") == "There is no such skill."
    listed = host.user("finance").get("/skills").json["items"]
    assert [(s["name"], s["scope"]) for s in listed] == [("audit", "actor"), ("refunds", "tenant")]


def test_an_agent_without_the_tool_and_a_visitor_get_no_list(make_host, model, write, tmp_path):
    write("skills/refunds/SKILL.md")
    host = make_host(AGORA_SKILLS=[tmp_path / "skills/refunds"], AGORA_ANONYMOUS=True)
    host.agora.agent("plain", tools=[])
    host.user().chat(agent="plain")
    host.user(None).chat()
    assert ["refunds" in request.system for request in model.requests] == [False, False]
    assert host.user(None).get("/skills").json["items"] == []
