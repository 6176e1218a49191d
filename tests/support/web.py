"""An HTTP and server-sent events client for real servers."""

import contextlib
import json

import httpx2


class Client(httpx2.Client):
    """An httpx client that keeps cookies, ignores proxies and reads event streams."""

    def __init__(self, base_url, *, timeout=60, **options):
        # Loopback has no TLS, and loading the trust store is most of a client's start-up time.
        super().__init__(
            base_url=base_url, timeout=timeout, trust_env=False, verify=False, **options
        )

    @contextlib.contextmanager
    def events(self, method, path, **options):
        """Open an event stream. Leaving the block drops the connection."""
        with self.stream(method, path, **options) as response:
            assert response.status_code == 200, (response.status_code, response.read())
            yield EventStream(response)


class EventStream:
    """Iterates over the events as dicts.

    It keeps all those read so far in `seen`, the cursor in `last_id`, and counts comment lines
    in `heartbeats`.
    """

    def __init__(self, response):
        self.response = response
        self.seen = []
        self.last_id = None
        self.heartbeats = 0
        self._lines = self._read_lines()

    def __iter__(self):
        return self

    def __next__(self):
        data = []
        for line in self._lines:
            field, _, value = line.partition(":")
            if line.startswith(":"):
                self.heartbeats += 1
            elif field == "id":
                self.last_id = value.removeprefix(" ")
            elif field == "data":
                data.append(value)
            elif not line and data:
                self.seen.append(json.loads("\n".join(data)))
                return self.seen[-1]
        raise StopIteration

    def until(self, wanted):
        """Read up to the first event that has the type `wanted`, or that it is true of."""
        for event in self:
            if wanted(event) if callable(wanted) else event["type"] == wanted:
                return event
        raise AssertionError(f"The stream ended without {wanted}: {self.seen}")

    def _read_lines(self):
        # httpx's own iter_lines also breaks at U+2028 and the like, which SSE does not.
        rest = ""
        for chunk in self.response.iter_text():
            *lines, rest = (rest + chunk).split("\n")
            yield from lines
