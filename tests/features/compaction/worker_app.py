"""The app of `test_deployed`, for its worker."""

import os
from pathlib import Path

from tests.support.host import Host

app = Host(
    Path.cwd(),
    AGORA_EAGER=False,
    AGORA_DATABASE_URL=os.environ["DATABASE_URL"],
    AGORA_REDIS_URL=os.environ["REDIS_URL"],
    AGORA_COMPACTION={"max_messages": 4, "keep": 0.5},
).app
