"""The sandbox that ships: Linux namespaces, set up by bubblewrap."""

import json
import os
import selectors
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from flask_agora.features.workspace import tree
from flask_agora.features.workspace.processes import Processes
from flask_agora.features.workspace.sandbox import MOUNT_POINT, Command, Outcome
from flask_agora.features.workspace.settings import WorkspaceLimits
from flask_agora.features.workspace.supervisor import Supervisor
from flask_agora.values.errors import ConfigurationError

# Not the whole of /usr: container images often keep the app in /usr/src.
_SYSTEM = (
    "/bin", "/sbin", "/lib", "/lib64",
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share",
    "/usr/local/bin", "/usr/local/lib",
    "/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache",
)  # fmt: skip
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    # Numerical libraries start a thread for each core, which would use up the process limit.
    "OMP_NUM_THREADS": "1",
}
_NAMESPACES = ("--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts")
_OWN_USER = ("--unshare-user", "--disable-userns")
_NOBODY = 65534
_SETUP_SECONDS = 30


class Bubblewrap:
    """Shows a command its folder, the system's programs and ``read_only``, but never ``hidden``."""

    def __init__(self, *, read_only: Iterable[Path] = (), hidden: Iterable[Path] = ()) -> None:
        self._read_only = tuple(read_only)
        self._hidden = tuple(hidden)

    def check(self) -> None:
        with tempfile.TemporaryDirectory() as root:
            folder = Path(root, "check")
            folder.mkdir()
            outcome = self.run(Command(["true"], folder, WorkspaceLimits()))
        if outcome.exit_code != 0:
            raise ConfigurationError(
                f"bubblewrap cannot start a sandbox here: {outcome.output.strip()}\n"
                "Workspaces need bubblewrap 0.8 or later, util-linux, and the right to create "
                "user namespaces, which containers and AppArmor often withhold."
            )

    def run(self, command: Command) -> Outcome:
        program = _find_bubblewrap()
        supervisor = Supervisor(command)
        if os.geteuid() == 0:
            _hand_to_nobody(command.folder)
        arguments = [
            *self._mounts(command),
            *_isolation(program),
            *_process_limits(command.limits, supervisor.folder_is_full),
            *command.argv,
        ]
        with ExitStack() as stack:
            output, output_writer = _pipe(stack)
            if os.geteuid() == 0:
                # Otherwise the command may not open /dev/stderr.
                os.fchown(output, _NOBODY, _NOBODY)
            process, processes = _start(stack, [program, *arguments], command.stdin, output_writer)
            stopped = supervisor.watch(output, processes)
            # bubblewrap holds the pipe itself, so it has exited by the time the pipe closes.
            exit_code = None if stopped else process.wait()
        return Outcome(supervisor.output.text(), exit_code, stopped)

    def _mounts(self, command: Command) -> list[str]:
        mounts = ["--proc", "/proc", "--dev", "/dev"]
        scratch = min(command.limits.disk_bytes, command.limits.memory_bytes // 2)
        for path in ("/tmp", "/dev/shm"):
            mounts += ["--perms", "1777", "--size", str(scratch), "--tmpfs", path]
        visible = [*(Path(path) for path in _SYSTEM if os.path.exists(path)), *self._read_only]
        for source in visible:
            # Folders that bubblewrap makes on the way to a mount are closed to other users.
            for parent in reversed(source.parents[:-1]):
                mounts += ["--dir", str(parent)]
            mounts += ["--ro-bind", str(source), str(source)]
            for place in _places_within(source, (*self._hidden, command.folder.parent)):
                mounts += ["--tmpfs", place, "--remount-ro", place]
        mounts += ["--bind", str(command.folder), MOUNT_POINT, "--chdir", MOUNT_POINT]
        return [*mounts, "--remount-ro", "/dev", "--remount-ro", "/"]


def _find_bubblewrap() -> str:
    program = shutil.which("bwrap")
    if program is None:
        raise ConfigurationError(
            "Workspaces need bubblewrap, and there is no bwrap on the PATH. Install it "
            "(apt install bubblewrap) or supply another sandbox. Commands never run unisolated."
        )
    return program


def _places_within(mount: Path, hidden: Iterable[Path]) -> list[str]:
    """Where hidden folders would show through a mount. The innermost comes first."""
    real = mount.resolve()
    folders = {path.resolve() for path in hidden if path.is_dir()}
    inside = [path.relative_to(real) for path in folders if path.is_relative_to(real)]
    return [str(mount / path) for path in sorted(inside, reverse=True)]


def _isolation(program: str) -> list[str]:
    common = [*_NAMESPACES, "--unshare-cgroup-try", "--hostname", "workspace", "--die-with-parent"]
    if os.geteuid() != 0:
        return [*common, *_OWN_USER, "--"]
    # Root is exempt from the process limit and owns the host's files, in a user namespace too.
    # So root only sets up the mounts; the command's namespace is then made by nobody.
    return [
        *common,
        *("--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"),
        *("--cap-add", "CAP_DAC_READ_SEARCH", "--cap-add", "CAP_KILL", "--"),
        *("setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"),
        *("--inh-caps=-all", "--"),
        *(program, *_OWN_USER, "--dev-bind", "/", "/", "--chdir", MOUNT_POINT, "--"),
    ]


def _process_limits(limits: WorkspaceLimits, folder_is_full: bool) -> list[str]:
    return [
        "prlimit",
        f"--data={limits.memory_bytes}",
        f"--nproc={limits.processes}",
        f"--fsize={0 if folder_is_full else limits.disk_bytes}",
        "--nofile=256",
        "--core=0",
        "--",
        "nice",
    ]


def _hand_to_nobody(folder: Path) -> None:
    os.chown(folder, _NOBODY, _NOBODY)
    for entry in tree.walk(folder):
        if entry.status.st_uid != _NOBODY:
            with suppress(FileNotFoundError):
                name = entry.parts[-1]
                os.chown(name, _NOBODY, _NOBODY, dir_fd=entry.parent, follow_symlinks=False)


def _pipe(stack: ExitStack) -> tuple[int, BinaryIO]:
    reader, writer = os.pipe()
    stack.callback(os.close, reader)
    return reader, stack.enter_context(os.fdopen(writer, "wb"))


def _start(
    stack: ExitStack, argv: list[str], stdin: bytes, output: BinaryIO
) -> tuple["subprocess.Popen[bytes]", Processes | None]:
    """Start bubblewrap. Closing the stack ends it, with everything that it started."""
    report, report_writer = _pipe(stack)
    with output, report_writer, tempfile.TemporaryFile() as source:
        source.write(stdin)
        source.seek(0)
        process = subprocess.Popen(
            [argv[0], "--info-fd", str(report_writer.fileno()), *argv[1:]],
            stdin=source,
            stdout=output,
            stderr=output,
            pass_fds=[report_writer.fileno()],
            # Not with --clearenv: a command can read bubblewrap's own environment.
            env=_ENVIRONMENT,
            cwd="/",
            start_new_session=True,
        )
    stack.enter_context(process)
    stack.callback(process.kill)
    processes = _reported_processes(report)
    if processes is not None:
        stack.callback(processes.end)
    return process, processes


def _reported_processes(pipe: int) -> Processes | None:
    """``None`` if the sandbox never started, or is already gone."""
    report = b""
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while not report.rstrip().endswith(b"}"):
            if not selector.select(_SETUP_SECONDS):
                raise TimeoutError("bubblewrap did not start.")
            chunk = os.read(pipe, 4096)
            if not chunk:
                return None
            report += chunk
    try:
        return Processes(json.loads(report)["child-pid"])
    except (FileNotFoundError, ProcessLookupError):
        return None
