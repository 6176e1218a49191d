"""A program for the released code. For each line of config on its input, it fills one store.

Each store gets a forked process, which plays the first half of every case and is then killed.
"""

import faulthandler
import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import anthropic  # noqa: F401  It is slow to import, so all the forks share it.

from tests.upgrade import reports
from tests.upgrade.cases import CASES
from tests.upgrade.users import Shop, User


def fill(release, config):
    faulthandler.dump_traceback_later(120, exit=True)  # Shows where a case hangs.
    # Short, so that the leases have lapsed soon after the kill.
    config |= {"AGORA_LEASE_SECONDS": 2}
    eager = Shop(**config, AGORA_EAGER=True)
    # Cases reach this one through Python alone, since a request would start its sweeper.
    live = Shop(**config, AGORA_EAGER=False, TOOLS_HANG=True)
    left = {}
    for index, (name, case) in enumerate(CASES.items()):
        if index == len(CASES) // 2:
            eager.command("sweep")  # The console's totals then hold some rows, and not others.
        left[name] = case(User(eager, name)).leave()
    for name, case in CASES.items():
        case(User(eager, name)).interrupt(live.agora, left[name])
    saved = {"left": left, "report": reports.first_report(eager)}

    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "flask_agora":
            assert Path(module.__file__).is_relative_to(release), module
    Path(config["FOLDER"], "saved.json").write_text(json.dumps(saved))
    os.kill(os.getpid(), signal.SIGKILL)


def main(release):
    for line in sys.stdin:
        process = multiprocessing.get_context("fork").Process(
            target=fill, args=(release, json.loads(line))
        )
        process.start()
        process.join()
        print(process.exitcode, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
