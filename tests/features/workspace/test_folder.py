import os

import pytest

from flask_agora.values.errors import ToolError


@pytest.mark.parametrize(
    "path", ["link", "door/secret.txt", "../../host/secret.txt", "/workspace/../x", "{secret}"]
)
def test_no_file_tool_or_download_follows_a_link_or_dots_out(tools, folder, secret, path):
    tools.bash(f"ln -s {secret} link; ln -s {secret.parent} door")
    assert (folder.path / "link").read_text() == "swordfish"
    path = path.format(secret=secret)
    for attempt in (
        lambda: folder.open(path),
        lambda: tools.read(path),
        lambda: tools.write(path, "changed"),
        lambda: tools.edit(path, "sword", "cat"),
        lambda: tools.grep("sword", path),
    ):
        with pytest.raises(ToolError, match=r"not followed|inside /workspace"):
            attempt()
    assert tools.glob("**") == "No file matches."
    assert secret.read_text() == "swordfish"


def test_an_upload_is_not_written_through_a_link(tools, folder, secret):
    tools.bash(f"ln -s {secret.parent} uploads")
    with pytest.raises(ToolError, match="not followed"):
        folder.add_upload("new.txt", b"x")
    assert os.listdir(secret.parent) == ["secret.txt"]


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("pipe", "not a regular file"),
        ("sub", "is a folder"),
        ("", "is a folder"),
        ("missing", "does not exist"),
        ("x" * 300, "too long"),
        ("a\0b", "no path may have"),
    ],
)
def test_what_is_not_a_file_is_refused_by_name(folder, path, problem):
    os.mkfifo(folder.create() / "pipe")
    (folder.path / "sub").mkdir()
    with pytest.raises(ToolError, match=problem):
        folder.open(path)


def test_uploads_get_plain_names_and_never_replace_each_other(folder):
    assert folder.add_upload("C:\\docs\\März 1.csv", b"a") == "uploads/März_1.csv"
    assert folder.add_upload("../März 1.csv", b"b") == "uploads/März_1-2.csv"
    assert folder.add_upload("März 1.csv", b"b") == "uploads/März_1-2.csv"
    assert folder.add_upload("..", b"c") == "uploads/upload"


def test_a_write_past_the_limit_leaves_the_old_file(make_tools):
    tools = make_tools(disk_mb=1)
    tools.write("a", "x" * 900_000)
    tools.write("a", "y" * 900_000)
    with pytest.raises(ToolError, match="no room"):
        tools.write("a", "z" * 1_100_000)
    assert (tools.folder().path / "a").read_text() == "y" * 900_000


def test_the_snapshot_is_short_and_keeps_each_name_on_its_line(tools, folder):
    assert folder.snapshot() == "Your workspace, /workspace, is empty."
    assert not folder.path.exists()
    tools.bash(r"mkdir a; touch a/{1..60} $'two\nlines' $'\xff'; echo hi > z.txt")
    lines = folder.snapshot().encode().decode().splitlines()
    assert lines[1:3] == [r"- 'two\nlines' (0 bytes)", "- z.txt (3 bytes)"]
    assert lines[51:] == ["There are 13 more; find them with Glob."]


def test_removal_takes_everything_but_what_links_point_to(tools, folder, secret):
    tools.bash(f"ln -s {secret.parent} door; mkdir -p a/b; chmod 0 a/b a")
    folder.remove()
    folder.remove()
    assert not folder.path.exists()
    assert secret.exists()
