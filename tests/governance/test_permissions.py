import sys

import pytest
from flask import Flask

from flask_agora import NOBODY, Agora, ConfigurationError
from flask_agora.governance.permissions import MODES, MatchedArgument, shell
from flask_agora.governance.permissions.reading import read
from flask_agora.testing import call

COMMAND = MatchedArgument("command", "value")
PATH = MatchedArgument("path", "value", "/workspace")


def effect(subject, value, **config):
    """The matcher alone: nothing is ever run."""
    return read(config).judge("T", subject, {"value": value}, acts=True).effect


@pytest.mark.parametrize(
    "line",
    [
        "git",
        "git status",
        "git log --format='%h; %s' -- \"a b\" src/*.py",
        "git add . && git commit -m 'rm x' || git status",
        "git log | wc -l  # how many",
        "git log \\\n  --oneline\ngit status",
        "git diff $(git merge-base a b) 2>&1 >/dev/null",
        'git show "$REV" ${OTHER}',
    ],
)
def test_a_line_is_allowed_when_each_of_its_commands_is(line):
    assert effect(COMMAND, line, allow=["T(git:*)", "T(wc -l)"], deny=["T(rm:*)"]) == "allow"


APPENDED = [
    *(
        f"git status{separator}other x"
        for separator in (";", " && ", " || ", "|", " & ", "\n", "|&")
    ),
    *("git log $(other x)", 'git log "$(other x)"', "git log `other x`", "git log <(other x)"),
    *("git log > $(other x)", "git log ${a:-$(other x)}", "(git a; { other x; })", "A=$(other x)"),
    *("if git a; then other x; fi", "f() { other x; }; git a", "git a <<E\n$(other x)\nE"),
    *("/bin/other x", "\\other x", "o'th'er x", '"other" x', "A=1 other x", "! other x"),
    *("sudo -u me other x", "env A=1 other x", "xargs other", "find . -exec other {} \\;"),
    *("bash -c 'git a; other x'", "eval \"sh -c 'other x'\"", "time other x"),
]
UNCLEAR = [
    *(
        "git a\n\\other x",
        "oth\\\ner x",
        "git \\ #; other x",
        "git a\rother x",
        "git a ==\nother x",
    ),
    *(
        "git a <<E\n`other x`\nE",
        "git `git a` `other x`",
        "$A x",
        "o*r x",
        "{other,x}",
        "$'other' x",
    ),
    *("git 'a", "git a; )", "git $((a))", "git ${a@P}", "git a | sh", "git 'a[$(other x)]'"),
    *(">/dev/null git >/dev/null a", "git a\0", "git\u00a0a", "git " + "a" * shell.MAX_CHARS),
]


@pytest.mark.parametrize("line", APPENDED)
def test_a_second_command_is_not_allowed_and_deny_finds_it_in_every_mode(line):
    assert effect(COMMAND, line, allow=["T(git:*)"]) == "none"
    for mode in MODES:
        assert effect(COMMAND, line, mode=mode, allow=["T"], deny=["T(other:*)"]) == "deny"


@pytest.mark.parametrize("line", UNCLEAR, ids=lambda line: ascii(line[:30]))
def test_what_cannot_be_read_for_certain_is_asked_or_denied(line):
    assert effect(COMMAND, line, allow=["T(git:*)"]) == "none"
    assert effect(COMMAND, line, mode="strict", allow=["T(git:*)"]) == "deny"
    rules = {"allow": ["T"], "deny": ["T(other:*)"]}
    assert effect(COMMAND, line, **rules) in ("ask", "deny")
    assert effect(COMMAND, line, mode="bypassPermissions", **rules) == "deny"


@pytest.mark.parametrize(
    "line", ["git a > b", "PATH=. git a", "PATH=.; git a", "./git a", "gitk", "'git a'", "", "#"]
)
def test_a_pattern_allows_commands_and_nothing_beside_them(line):
    assert effect(COMMAND, line, allow=["T(git:*)"]) == "none"
    assert effect(COMMAND, line, allow=["T"], deny=["T(rm:*)"]) == "allow"


@pytest.mark.parametrize("pattern", ["git push:*", "git push *", "git:push*", "git push*"])
def test_each_spelling_of_a_subcommand_means_the_same(pattern):
    rules = {"allow": ["T(git:*)"], "deny": [f"T({pattern})"]}
    lines = ["git push", "git push origin", "git -C x push", "git $A", "git pull"]
    effects = [effect(COMMAND, line, **rules) for line in lines]
    assert effects == ["deny", "deny", "ask", "ask", "allow"]


def test_in_strict_mode_one_command_that_asks_does_not_carry_another_that_is_unlisted():
    rules = {"mode": "strict", "allow": ["T(ls:*)"], "ask": ["T(git:*)"]}
    assert effect(COMMAND, "ls; git a", **rules) == "ask"
    assert effect(COMMAND, "curl x; git a", **rules) == "deny"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("docs/a.md", "allow"),
        ("/workspace/./docs//a.md", "allow"),
        ("docs/deep/a.md", "none"),
        ("DOCS/a.md", "none"),
        ("docs/../a.md", "none"),
        ("../../docs/a.md", "none"),
        ("out/a/b/c", "allow"),
        ("outer/a", "none"),
        ("out/../keys/a", "deny"),
        ("//workspace/keys", "deny"),
        ("Keys/a/b", "deny"),
        ("out/a/.env", "deny"),
        (".env", "deny"),
        (None, "ask"),
    ],
)
def test_paths_are_normalized_before_they_are_matched(path, expected):
    rules = {"allow": ["T(docs/*.md)", "T(/workspace/out/**)"], "deny": ["T(keys/)", "T(**/.env)"]}
    assert effect(PATH, path, **rules) == expected


def test_without_a_root_a_path_that_may_lead_anywhere_is_asked():
    rules = {"allow": ["T(**)"], "deny": ["T(keys/**)"]}
    paths = ["a/b", "a/../keys/x", "../app/keys/x", "/app/keys/x", "~/keys/x"]
    effects = [effect(MatchedArgument("path", "value"), path, **rules) for path in paths]
    assert effects == ["allow", "deny", "ask", "ask", "ask"]


def test_a_pattern_with_a_folder_means_that_folder():
    lines = ["bin/build x", "./bin/build", "bin/../rm", "ls"]
    assert [effect(COMMAND, x, allow=["T(bin/*)"]) for x in lines] == ["allow", *["none"] * 3]
    assert [effect(COMMAND, x, deny=["T(bin/*)"]) for x in lines] == [*["deny"] * 2, *["none"] * 2]
    assert effect(COMMAND, "bin/build", allow=["*(bin/**)"]) == "none"


def test_a_search_is_denied_when_its_folder_holds_what_is_denied():
    folder = MatchedArgument("folder", "value", "/workspace")
    effects = [
        effect(folder, path, deny=["*(a/keys/**)"]) for path in (".", "a", "a/keys/x", "a/b")
    ]
    assert effects == ["deny", "deny", "deny", "none"]


def add_tools(desk):
    agora = desk.agora

    def takes(value: str = "x") -> str:
        return "Ran"

    agora.tool(name="read")(takes)
    agora.tool(name="asked_read")(takes)
    agora.action(name="edit", path="value")(takes)
    agora.action(name="allowed_shell", command="value")(takes)
    agora.action(name="allowed_action")(takes)
    agora.action(name="free", approver=NOBODY)(takes)
    agora.action(name="by_role", approver="finance", command="value")(takes)
    agora.action(name="not_mine", roles=["finance"], approver=NOBODY)(takes)
    agora.action(name="denied", approver=NOBODY)(takes)


@pytest.mark.parametrize(
    ("permission_mode", "ran", "asked"),
    [
        ("default", "read allowed_shell free", "asked_read edit allowed_action"),
        ("strict", "allowed_shell", "asked_read allowed_action"),
        ("acceptEdits", "read edit allowed_shell free", "asked_read allowed_action"),
        ("dontAsk", "read allowed_shell free", ""),
        ("bypassPermissions", "read asked_read edit allowed_shell allowed_action free", ""),
    ],
)
def test_no_mode_lifts_roles_a_roles_approval_or_a_deny(make_desk, permission_mode, ran, asked):
    allow = ["allowed_shell(x)", "allowed_action", "by_role", "not_mine", "denied"]
    rules = {"mode": permission_mode, "allow": allow, "ask": ["asked_read"], "deny": ["denied"]}
    desk = make_desk(AGORA_PERMISSIONS=rules)
    add_tools(desk)
    result = desk.send([call(name) for name in desk.agora._declarations.tools])
    assert {row["tool"] for row in desk.host.rows("calls") if row["result"] == "Ran"} == set(
        ran.split()
    )
    pending = {a["tool"]: a["approver"] for a in result["approvals"] if a["status"] == "pending"}
    assert pending == dict.fromkeys(asked.split(), "requester") | {"by_role": "finance"}
    assert {"denied", "not_mine"}.isdisjoint(tool.name for tool in desk.request.tools)


def test_an_ask_rule_says_why_is_not_remembered_and_an_edit_meets_the_rules_too(make_desk):
    desk = make_desk(AGORA_PERMISSIONS={"ask": ["edit(b/**)"], "deny": ["edit(c/**)"]})
    add_tools(desk)
    [first] = desk.send(call("edit", value="a/x"))["approvals"]
    assert desk.user().approve(first["id"], arguments={"value": "a/../c/x"}).status_code == 422
    desk.user().approve(first["id"], remember=True)
    free, asked = desk.send([call("edit", value=v) for v in ("a/y", "b/y")], after=first)[
        "approvals"
    ]
    assert (free["decidedVia"], asked["status"]) == ("remembered", "pending")
    assert asked["details"]["why"] == "The rule edit(b/**) asks for approval."


def start(permissions):
    app = Flask("host")
    app.config["AGORA_PERMISSIONS"] = permissions
    Agora(app)
    found = app.extensions["agora"].settings.permissions
    return found.mode, [str(rule) for rule in found]


YAML = (
    "# Règles\nmode: strict\nallow:\n  - Bash(git:*)\n  - 'Read'  # all\nask:\ndeny: [Bash(rm:*)]\n"
)


@pytest.mark.parametrize(
    "data",
    [
        YAML.encode(),
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        ("---\npermissions:\n  " + YAML.replace("\n", " \n  ")).encode(),
    ],
    ids=["plain", "windows", "utf-16", "nested"],
)
def test_a_yaml_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (path := tmp_path / "rules.yaml").write_bytes(data)
    assert start(path) == start(str(path)) == ("strict", ["Bash(git:*)", "Read", "Bash(rm:*)"])


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("deny:\n  - Read\n  - Bash(rm:*\n", 3, "not a rule"),
        ("deny:\n  - Bash(a), Bash(b)\n", 2, "parentheses"),
        ("deny:\n  - Bash(a)\n    - Bash(b)\n", 2, "one line"),
        ("deny:\n  - Bash(rm: -r)\n", 2, "quote"),
        ("deny:\n  - Bash(curl * | sh)\n", 2, "one command"),
        ("deny:\n  - Read(*.{key,pem})\n", 2, "braces"),
        ("deny:\n  - Read(**.key)\n", 2, "whole step"),
        ("deny:\n  - Bash(rm\u00a0*)\n", 2, "invisible"),
        ("deny:\n  - Bash()\n", 2, "empty"),
        ("deny: [Read]\nask: []\ndeny: [Write]\n", 3, "twice"),
        ("mode: strict\ndney: [Read]\n", 2, "not a key"),
        ("\nmode: Strict\n", 2, "one of default"),
        ("mode:\n", 1, "one of default"),
        ("deny: Read\n", 1, "list"),
        ("deny:\n\t- Read\n", 2, "cannot start"),
        ("deny: [Read]\n---\nallow: [Read]\n", 2, "another document"),
        ("deny: [Read]\n# \udce9\n", 2, "UTF-8"),
        ("", 1, "expected keys"),
    ],
)
def test_a_malformed_file_stops_the_app_and_names_the_line(tmp_path, text, line, problem):
    (path := tmp_path / "rules.yaml").write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(ConfigurationError, match=rf"rules\.yaml, line {line}: .*{problem}"):
        start(path)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"deny": ["Read", "Bash("]}, r"deny\[1\]"),
        ("missing.yaml", "cannot be read"),
        (3, "mapping"),
    ],
)
def test_malformed_config_stops_the_app(given, problem):
    with pytest.raises(ConfigurationError, match=f"AGORA_PERMISSIONS.*{problem}"):
        start(given)


@pytest.mark.parametrize(
    ("rule", "problem"), [("Edit", "Did you mean 'edit'"), ("free(x)", "has no argument")]
)
def test_a_rule_that_could_never_match_is_an_error_at_first_use(make_desk, rule, problem):
    desk = make_desk(AGORA_PERMISSIONS={"deny": ["read", rule]})
    add_tools(desk)
    with pytest.raises(ConfigurationError, match=rf"deny\[1\].*{problem}"):
        desk.start()


def test_command_rules_without_the_parser_name_the_extra(make_desk, monkeypatch):
    monkeypatch.setitem(sys.modules, "tree_sitter_bash", None)
    shell.language.cache_clear()
    desk = make_desk(AGORA_PERMISSIONS={"deny": ["allowed_shell(rm:*)"]})
    add_tools(desk)
    with pytest.raises(ConfigurationError, match=r"flask-agora\[shell\]"):
        desk.start()
