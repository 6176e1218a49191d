import os
import signal
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from flask_agora.features.workspace.bubblewrap import Bubblewrap
from flask_agora.values.errors import ConfigurationError, ToolError
from tests.support.processes import Process, wait_until


def running(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if path.read_bytes().startswith(marker.encode()):
                found.append(path)
        except OSError:
            continue
    return found


def test_a_command_cannot_read_a_file_outside_its_folder(tools, secret):
    output = tools.bash(f"cat {secret}; ln -s {secret} link; cat link")
    assert output.count("No such file") == 2
    assert "swordfish" not in output


def test_a_command_cannot_read_the_folder_of_another_thread(make_tools):
    other = make_tools("other")
    other.write("notes.txt", "swordfish")
    path = other.folder().path
    assert "swordfish" in other.bash("cat notes.txt")
    assert make_tools().bash(f"cat {path}/notes.txt ../{path.name}/notes.txt").count("No such") == 2


def test_a_command_sees_no_secret_from_the_environment(tools, monkeypatch):
    monkeypatch.setenv("APP_SECRET", "swordfish")
    output = tools.bash("env; cat /proc/[0-9]*/environ")
    assert "HOME=/tmp" in output
    assert "swordfish" not in output


def test_a_command_cannot_reach_a_listener_on_loopback(tools):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        output = tools.python(f"import socket; socket.create_connection({address}, 2)")
        socket.create_connection(address).close()
    assert "ConnectionRefusedError" in output


def test_a_command_has_no_privilege_and_writes_only_to_its_folder_and_scratch_space(tools):
    output = tools.bash(
        "grep CapEff /proc/self/status; id -u; unshare -U true 2>/dev/null || echo refused;"
        "for d in / /usr/bin /dev /tmp /workspace; do test -w $d && echo $d; done"
    )
    capabilities, user, *rest = output.splitlines()
    assert int(capabilities.split()[1], 16) == 0
    assert user != "0"
    assert rest == ["refused", "/tmp", "/workspace"]


def test_shared_paths_are_readable_but_not_the_app_or_the_workspaces_in_them(
    make_tools, tmp_path, secret
):
    tmp_path.chmod(0o755)
    (tmp_path / "shared.txt").write_text("for everyone")
    tools = make_tools(sandbox=Bubblewrap(read_only=[tmp_path], hidden=[secret.parent]))
    output = tools.bash(f"cd {tmp_path}; cat shared.txt; echo; find host workspaces; touch new")
    assert output.splitlines()[:3] == ["for everyone", "host", "workspaces"]
    assert not (tmp_path / "new").exists()


def test_a_command_that_runs_too_long_is_stopped_with_its_children(make_tools):
    marker = uuid.uuid4().hex
    seen = []

    def note_children():
        seen.append(len(running(marker)))
        return False

    tools = make_tools(seconds=2, cancelled=note_children)
    child = f"bash -c 'trap \"\" TERM HUP; exec -a {marker} sleep 20'"
    with pytest.raises(ToolError, match=r"more than 2 seconds\.\nstarted"):
        tools.bash(f"echo started; exec >&- 2>&-; setsid {child} & {child}")
    assert max(seen) == 2
    assert running(marker) == []


def test_a_background_process_ends_with_its_command(tools):
    marker = uuid.uuid4().hex
    tools.bash(
        f"setsid bash -c 'exec -a {marker} sleep 20' & "
        f"until grep -qa ^{marker} /proc/$!/cmdline; do sleep 0.01; done"
    )
    assert running(marker) == []


def test_a_cancel_stops_the_command(make_tools):
    with pytest.raises(ToolError, match="cancelled"):
        make_tools(cancelled=lambda: True).bash("sleep 20")


def test_one_process_cannot_take_more_memory_than_the_limit(make_tools):
    assert "MemoryError" in make_tools(memory_mb=64).python("bytearray(100 * 2**20)")


def test_processes_that_together_take_too_much_memory_are_stopped(make_tools):
    code = "import os, time; os.fork(); os.fork(); held = b'x' * 30 * 2**20; time.sleep(20)"
    with pytest.raises(ToolError, match="64 MB of memory"):
        make_tools(memory_mb=64).python(code)


def test_a_command_cannot_start_more_processes_than_the_limit(make_tools):
    code = "import subprocess\nfor n in range(20): subprocess.Popen(['sleep', '20']); print(n)"
    output = make_tools(processes=10).python(code)
    assert "BlockingIOError" in output
    assert 5 <= sum(line.isdigit() for line in output.splitlines()) < 10


@pytest.mark.parametrize(
    "command",
    [
        "for n in 1 2 3; do head -c 900K /dev/zero > $n; done",
        "mkdir d; for n in 1 2 3; do head -c 900K /dev/zero > d/$n; done; chmod 0 d .",
        "exec 3>a 4>b; rm a b; head -c 900K /dev/zero | tee /dev/fd/3 >&4; sleep 20",
        "touch {1..60}",
        "mkdir -p $(printf 'd/%.0s' {1..45})",
    ],
    ids=["large files", "closed folder", "deleted files", "many files", "deep folders"],
)
def test_a_command_that_overfills_the_folder_is_stopped(make_tools, command):
    with pytest.raises(ToolError, match="at most 1 MB in 50 files"):
        make_tools(disk_mb=1, files=50).bash(command)


def test_a_full_folder_cannot_grow_but_can_be_cleared(make_tools):
    make_tools().bash("head -c 2M /dev/zero > big; touch small")
    tools = make_tools(disk_mb=1)
    assert "Exit code" in tools.bash("echo more > small")
    tools.python("import os, time; time.sleep(0.2); os.remove('big')")
    assert tools.bash("echo more > small; cat small").startswith("more")


def test_scratch_space_is_limited_too(make_tools):
    output = make_tools(disk_mb=1).bash("for n in 1 2; do head -c 900K /dev/zero > /tmp/$n; done")
    assert "No space left" in output


def test_long_output_keeps_its_start_and_its_end(make_tools):
    output = make_tools(output_bytes=1000).bash("seq 100000")
    assert output.startswith("1\n2\n")
    assert output.endswith("\n100000")
    assert "[587895 bytes left out]" in output


def test_a_flood_of_output_is_stopped(tools):
    with pytest.raises(ToolError, match="printed far too much"):
        tools.bash("yes | head -c 20M; sleep 20")


def test_without_bubblewrap_nothing_runs(tools, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigurationError, match="apt install bubblewrap"):
        tools.sandbox.check()
    with pytest.raises(ConfigurationError):
        tools.bash("echo ran > ran")
    assert tools.folder().files() == []


def test_the_check_says_why_a_sandbox_cannot_start(tmp_path):
    Bubblewrap().check()
    with pytest.raises(ConfigurationError, match=r"cannot start a sandbox here: .*missing"):
        Bubblewrap(read_only=[tmp_path / "missing"]).check()


def test_commands_run_side_by_side_in_threads_and_leak_no_descriptor(make_tools):
    before = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda n: make_tools(str(n)).bash(f"echo {n}"), range(8))
    assert list(outputs) == list("01234567")
    assert len(os.listdir("/proc/self/fd")) <= before


PRELUDE = """
import os, sys, tempfile
from pathlib import Path
from flask_agora.features.workspace.settings import WorkspaceOptions
from flask_agora.values.errors import ToolError
from flask_agora.features.workspace.bubblewrap import Bubblewrap
from flask_agora.features.workspace.folder import Folder
from flask_agora.features.workspace.tools import WorkspaceTools

def make_tools(root, **limits):
    settings = WorkspaceOptions(limits=limits)
    folder = Folder(Path(root), "thread", settings.limits)
    return WorkspaceTools(settings, Bubblewrap(), lambda: folder, lambda: bool, list)
"""


def run_script(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_under_gevent_other_greenlets_run_while_a_command_does(tmp_path):
    script = """
tools = make_tools(sys.argv[1], seconds=20)
command = gevent.spawn(tools.bash, "touch ready; until test -e go; do sleep 0.01; done; cat go")
while not tools.folder().files():
    gevent.sleep(0.01)
tools.write("go", "released")
print(command.get())
"""
    patch = "import gevent.monkey; gevent.monkey.patch_all()"
    assert run_script(patch + PRELUDE + script, tmp_path).startswith("released")


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as a normal user")
def test_the_limits_hold_for_a_normal_user_too():
    script = """
os.setgroups([]); os.setgid(54321); os.setuid(54321)
# Changing user makes a process undumpable, unlike one that was started as that user.
libc.prctl(4, 1)
with tempfile.TemporaryDirectory() as root:
    tools = make_tools(root, disk_mb=1, processes=10, memory_mb=64)
    print(tools.python("import subprocess as s\\nfor n in range(20): s.Popen(['sleep', '9'])"))
    for run, text in [
        (tools.python, "import os,time; os.fork(); os.fork(); x = b'x' * 30*2**20; time.sleep(20)"),
        (tools.bash, "mkdir d; head -c 900K /dev/zero | tee d/a > d/b; chmod 0 d ."),
    ]:
        try:
            run(text)
        except ToolError as error:
            print(error)
    tools.folder().remove()
    print(os.listdir(root))
"""
    output = run_script("import ctypes; libc = ctypes.CDLL(None)" + PRELUDE + script)
    for expected in ("BlockingIOError", "64 MB of memory", "at most 1 MB", "[]"):
        assert expected in output


def test_a_command_dies_with_the_process_that_started_it(tmp_path):
    marker = uuid.uuid4().hex
    script = PRELUDE + "make_tools(sys.argv[1]).bash(f'exec -a {sys.argv[2]} sleep 40')"
    with Process([sys.executable, "-c", script, tmp_path, marker]) as app:
        wait_until(lambda: running(marker))
        app.signal(signal.SIGKILL)
        wait_until(lambda: not running(marker), 20)
