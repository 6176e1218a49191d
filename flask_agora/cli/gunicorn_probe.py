"""Prints, as JSON, what gunicorn would make of its options. It does not load the app.

Run by path in a process of its own: a config file may monkey-patch, and what is imported before
it does is the very thing in question.
"""

import json
import sys


def main() -> None:
    from gunicorn.app.base import Application  # type: ignore[import-untyped]

    class Options(Application):  # type: ignore[misc]
        def init(self, *_: object) -> None:
            pass

    config = Options().cfg
    monkey, waiting = sys.modules.get("gevent.monkey"), sys.modules.get("psycopg.waiting")
    facts = {
        name: getattr(config, name)
        for name in ("preload_app", "graceful_timeout", "threads", "timeout", "worker_connections")
    }
    facts["worker_class"] = config.worker_class_str
    facts["patched"] = bool(monkey and monkey.is_module_patched("socket"))
    facts["psycopg_blocks"] = bool(waiting and waiting.wait is getattr(waiting, "wait_c", None))
    print(f"\n{json.dumps(facts)}")


if __name__ == "__main__":
    main()
