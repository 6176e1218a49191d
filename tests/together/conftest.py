import pytest

from flask_agora import Persona

EVERYTHING = {
    "AGORA_ANONYMOUS": True,
    "AGORA_GENUI": True,
    "AGORA_MCP_SERVER": True,
    "AGORA_MEMORY": True,
    "AGORA_TIMESTAMPS": True,
    "AGORA_RETRIEVAL": {"mode": "both"},
    "AGORA_QUOTA": {"actor": {"day": {"usd": 100}}, "tenant": {"month": {"tokens": 10**9}}},
    "AGORA_GUARDRAILS": [{"detect": ["credit_card", "secrets"]}],
    "ask": True,
    "delegates_to": ["billing"],
    "detaches_to": ["billing"],
    "personas": [Persona("brief")],
}


@pytest.fixture
def make_full(make_host):
    """A host with every feature on, whose `ran` lists the executions of `refund`."""

    def make(approver="requester", **config):
        host = make_host(**EVERYTHING | config)
        host.agora.agent("billing", instructions="You do billing.", ask=True)
        host.agora.skill_provider(
            lambda actor: [
                {"name": "returns", "description": "Returns.", "instructions": "Be kind."}
            ]
        )
        host.ran = host.add_refund(approver=approver)
        return host

    return make


@pytest.fixture
def full(make_full):
    return make_full()
