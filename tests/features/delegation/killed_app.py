"""Triage delegates a refund to billing. Run as a program, it plays that story again and again.

Each part of the story runs in a forked process, which gets SIGKILL after its n-th commit.
"""

import contextlib
import itertools
import json
import os
import signal
import sys
import threading
import traceback
from pathlib import Path

from flask_agora.host import tasks
from tests.support.host import USERS, Host

CUSTOMER = USERS["customer"]


def make_host(folder, **config):
    host = Host(folder, instructions="triage", tools=[], delegates_to=["billing"], **config)
    host.agora.agent("billing", instructions="billing")

    @host.agora.action
    def refund() -> str:
        with (folder / "refunds").open("a") as record:
            record.write("refund\n")
        return "Refunded"

    return host


def carry_on(host):
    """Do whatever comes next, from the database alone, until the story is over."""
    host.expire_leases()
    host.sweep()
    if not host.rows("runs"):
        host.agora.ask("Refund me", actor=CUSTOMER)
    for approval in host.user().get("/approvals/mine").json["items"]:
        host.agora.approve(approval["id"], actor=CUSTOMER)


def in_a_process(folder, commits):
    """Return whether it was killed."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    try:
        host = make_host(folder)
        host.runtime.hub.log.append = lambda bodies: None
        write, count = host.runtime.store.write, itertools.count(1)

        @contextlib.contextmanager
        def write_then_die(**options):
            with write(**options) as connection:
                yield connection
            if next(count) == commits:
                os.kill(os.getpid(), signal.SIGKILL)

        host.runtime.store.write = write_then_die
        carry_on(host)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def run_to_its_end(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def main(root):
    # The n-th commit must always be the same one, so no timer runs and only one task at a time.
    # Otherwise an approval wakes both the parent and the child, and their commits race.
    tasks.Ticker.request_tick = lambda self: None
    tasks._start = run_to_its_end
    # Played once here, so that no child pays for imports.
    (root / "warm").mkdir()
    host = make_host(root / "warm")
    carry_on(host)
    host.close()
    for commits in itertools.count(1):
        folder = root / str(commits)
        folder.mkdir()
        killed = in_a_process(folder, commits)
        in_a_process(folder, None)
        print(json.dumps(str(folder)))
        sys.stdout.flush()
        if not killed:
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]))
