"""What a governance actor can change, under ``/governance``: pauses, prices and outcomes."""

from decimal import Decimal
from typing import Literal

from pydantic import ConfigDict, Field, StrictBool
from typing_extensions import TypedDict

from flask_agora.budgets.corrections import Corrections
from flask_agora.console import budgets
from flask_agora.console.queries import Day, Name, start_of
from flask_agora.console.reading import reading, tenant_of
from flask_agora.messages import Json
from flask_agora.routing.answers import refused
from flask_agora.routing.bodies import Body
from flask_agora.routing.routes import Caller, Routes
from flask_agora.values.errors import Refusal, not_found
from flask_agora.values.shapes import ApprovalView, Gone, Page, PauseView

routes = Routes(access="governance")


class Control(Body):
    # A misspelt "tenant" must not pause every tenant.
    model_config = ConfigDict(extra="forbid", protected_namespaces=())


class Settlement(Control):
    succeeded: StrictBool
    note: str = Field("", max_length=2000)


class NewPause(Control):
    kind: Literal["tool", "agent", "tenant"]
    name: Name = ""
    tenant: Name | None = None
    reason: str = Field("", max_length=2000)


class PricedModel(Control):
    model_id: Name


class NewPrice(PricedModel):
    """USD per million tokens. A cache rate that is left out is the input rate."""

    input: Decimal = Field(alias="inputPricePer1m")
    output: Decimal = Field(alias="outputPricePer1m")
    cache_read: Decimal | None = Field(None, alias="cacheReadPricePer1m")
    cache_write: Decimal | None = Field(None, alias="cacheWritePricePer1m")


class CostCorrection(PricedModel):
    first: Day = Field(alias="from")


class PricesView(TypedDict):
    items: list[budgets.PriceView]
    nextCursor: str | None
    editable: bool


class CorrectionView(TypedDict):
    entries: int
    differenceUsd: float


@routes.post(
    "/governance/approvals/<id>/settle",
    body=Settlement,
    answers={409: refused("Its outcome is not unknown.")},
)
def governance_settle(caller: Caller, id: str, body: Settlement) -> ApprovalView:
    """Say whether an action whose outcome is unknown took effect."""
    return caller.runtime.decisions.settle_unknown(caller.actor, id, **body.model_dump())


@routes.get("/governance/pauses")
def governance_pauses(caller: Caller) -> Page[PauseView]:
    """The pauses in force, the oldest first."""
    return {"items": caller.runtime.pauses.listing(tenant_of(caller)), "nextCursor": None}


@routes.post("/governance/pauses", body=NewPause)
def governance_pause(caller: Caller, body: NewPause) -> PauseView:
    """Pause a tool, an agent or the whole assistant: in one tenant, or in all that are governed."""
    values: Json = {**body.model_dump(), "tenant": tenant_of(caller, body.tenant)}
    return caller.runtime.pauses.pause(caller.actor, tenant_of(caller), **values)


@routes.delete("/governance/pauses/<id>")
def governance_resume(caller: Caller, id: str) -> Gone:
    """Lift a pause."""
    caller.runtime.pauses.clear(caller.actor, tenant_of(caller), id)
    return {"id": id}


@routes.get("/governance/pricing")
def governance_prices(caller: Caller) -> PricesView:
    """The price of each model, where it comes from, and whether the caller may change prices."""
    caller.runtime.prices.refresh()
    with reading(caller) as now:
        models, editable = budgets.models(now), budgets.runs_the_deployment(now)
    items = [budgets.price_view(caller.runtime, model) for model in models]
    return {"items": items, "nextCursor": None, "editable": editable}


def _check_may_price(caller: Caller) -> None:
    with reading(caller) as now:
        if not budgets.runs_the_deployment(now):
            message = "Prices apply to every tenant, so only a governor of all may change them."
            raise Refusal(403, "forbidden", message)


@routes.post("/governance/pricing", body=NewPrice)
def governance_set_price(caller: Caller, body: NewPrice) -> budgets.PriceView:
    """Price a model's later calls."""
    _check_may_price(caller)
    caller.runtime.prices.set(body.model_id, body.model_dump(exclude={"model_id"}), by=caller.actor)
    return budgets.price_view(caller.runtime, body.model_id.strip())


@routes.post("/governance/pricing/reset", body=PricedModel)
def governance_reset_price(caller: Caller, body: PricedModel) -> budgets.PriceView:
    """Remove a stored price, so that the configured or listed one applies."""
    _check_may_price(caller)
    if not caller.runtime.prices.remove(body.model_id, by=caller.actor):
        raise not_found("stored price")
    return budgets.price_view(caller.runtime, body.model_id.strip())


@routes.post("/governance/pricing/correct", body=CostCorrection)
def governance_correct_costs(caller: Caller, body: CostCorrection) -> CorrectionView:
    """Correct the ledger and the budgets to a model's current price, from a UTC day on."""
    _check_may_price(caller)
    since = start_of(body.first)
    done = caller.runtime.parts.get(Corrections).correct(
        body.model_id, since=since, by=caller.actor
    )
    return {"entries": done.entries, "differenceUsd": float(done.usd)}
