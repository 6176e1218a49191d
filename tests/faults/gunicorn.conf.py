from gevent import monkey

monkey.patch_all()

# With all this imported once, a worker that is killed is replaced at once.
import anthropic  # noqa: E402, F401

preload_app = True
