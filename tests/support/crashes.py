"""Makes a runtime in the test's own process behave like a process that has stopped."""


def freeze(host):
    """It no longer renews leases or sweeps, as if it were paused. Its threads are left alone."""
    runtime = host.runtime
    runtime.leases._ticker._tick = runtime.sweeper._tick = lambda: False
