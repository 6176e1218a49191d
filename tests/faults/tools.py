"""The tools of shop.py, by what may be expected of them."""

KINDS = {
    "lookup": "read",
    "confirm": "plain",
    "propose": "plain",
    "notify": "idempotent",
    "confirm_and_time_out": "raising",
    "propose_and_refuse": "raising",
    "confirm_atomic": "atomic",
    "propose_atomic": "atomic",
}


def is_confirmed(tool):
    """By its requester, in a web process. The other actions go to finance, and run in a job."""
    return tool.startswith("confirm")
