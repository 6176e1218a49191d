class Case:
    """Each has a user of its own. Use only HTTP, commands and the manual's Python names."""

    def __init__(self, user, model=None):
        self.user, self.shop, self.model = user, user.shop, model

    def leave(self):
        """On the released code, in eager mode. Returns JSON, which the others get as `left`."""
        return {}

    def interrupt(self, agora, left):
        """On the released code, just before it is killed. It may add to `left`.

        This `agora` is not eager, its jobs stay in Redis, and its tools never return.
        """

    def finish(self, left):
        """On today's code, in eager mode, once a worker and the sweeper have done their part."""
        raise NotImplementedError
