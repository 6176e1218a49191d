"""Makes a runtime in the test's own process behave like a process that has stopped."""

from flask_agora.runs.leases import Leases


def freeze(host):
    """It no longer renews leases or sweeps, as if it were paused. Its threads are left alone."""
    runtime = host.runtime
    runtime.parts.get(Leases)._ticker._tick = runtime.sweeper.ticker._tick = lambda: False
