from decimal import Decimal

import genai_prices
import pytest

from flask_agora.budgets.prices import Prices, context_window, models_dev
from flask_agora.budgets.prices.rates import CONSOLE, SYNCED, ModelPrice, parse_rates
from flask_agora.values.cost import Usage
from flask_agora.values.errors import ConfigurationError

SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
GOV_ARN = f"arn:aws-us-gov:bedrock:us-gov-west-1:123:inference-profile/us-gov.{SONNET}"


def flat(rate):
    return {"input": rate, "output": rate}


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("claude-sonnet-5-6", "anthropic"),
        ("claude-sonnet-4-5@20250929", "google"),
        (f"us.{SONNET}", "aws"),
        (f"global.{SONNET}", "aws"),
        ("gpt-5", "openai"),
        ("gemini-2.5-pro", "google"),
        ("anthropic/claude-sonnet-4.5", "openrouter"),
    ],
)
@pytest.mark.parametrize("read", [5000, 198_990, 198_991])
def test_list_prices_agree_with_genai_prices_on_both_sides_of_a_tier(model, provider, read):
    long = 400 if provider in ("anthropic", "aws") else 0
    theirs = genai_prices.Usage(
        input_tokens=1010 + read,
        output_tokens=100,
        cache_read_tokens=read,
        cache_write_tokens=1000,
        cache_write_1h_tokens=long,
    )
    expected = genai_prices.calc_price(theirs, model, provider_id=provider).total_price
    assert Prices().cost(model, Usage(10, 100, read, 1000, long)) == (expected, "genai-prices")


def test_the_console_beats_config_which_beats_the_list_which_beats_a_sync():
    stored = {"gpt-5": ModelPrice(parse_rates(flat(1)), SYNCED)}
    assert Prices({}, lambda: stored).find("gpt-5").source == "genai-prices"
    prices = Prices({"openai:gpt-5": flat(2)}, lambda: stored)
    assert prices.find("gpt-5").source == "config"
    stored = {"gpt-5": ModelPrice(parse_rates(flat(3)), CONSOLE), "own": stored["gpt-5"]}
    assert (prices.rates("gpt-5").input, prices.rates("own").input) == (3, 1)


@pytest.mark.parametrize(
    "model",
    [
        "claude-sonnet-4-5-20250929",
        "claude-sonnet-4-5@20250929",
        "anthropic/claude-sonnet-4-5",
        f"eu.{SONNET}",
        f"arn:aws:bedrock:us-east-1:123:inference-profile/us.{SONNET}",
        f"arn:aws:bedrock:us-east-1::foundation-model/{SONNET}",
    ],
)
def test_one_configured_price_covers_each_spelling_of_a_model(model):
    assert Prices({"claude-sonnet-4-5": flat(7)}).rates(model).input == 7


@pytest.mark.parametrize("model", [f"us-gov.{SONNET}", f"us-gov-east-1/{SONNET}", GOV_ARN])
def test_govcloud_has_its_own_prices(model):
    rates = Prices({"claude-sonnet-4-5": flat(3)}).rates(model)
    assert (rates.input, rates.output) == (Decimal("3.60"), 18)
    assert context_window(model) == 200_000


@pytest.mark.parametrize(
    "model",
    [
        "us-gov.anthropic.claude-haiku-4-5-20251001-v1:0",
        f"cn-north-1/{SONNET}",
        f"arn:aws-cn:bedrock:cn-north-1::foundation-model/{SONNET}",
    ],
)
def test_govcloud_and_china_never_take_a_commercial_price(model):
    assert Prices({"claude-sonnet-4-5": flat(3), "claude-haiku-4-5": flat(1)}).find(model) is None
    assert Prices({model: flat(9)}).rates(model).input == 9


def test_an_unpriced_model_costs_none_and_is_named_once_with_the_fix(caplog):
    prices = Prices()
    assert [prices.cost("home-made", Usage(5, 5)) for _ in range(3)] == [(None, None)] * 3
    (record,) = caplog.records
    assert "'home-made'" in record.message
    assert "AGORA_PRICES" in record.message


def test_a_price_per_token_is_questioned(caplog):
    Prices({"m": {"input": 0.000003, "output": 0.000015}, "local": flat(0)})
    (record,) = caplog.records
    assert "If it is per token, enter 3." in record.message


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (3, "mapping"),
        ({"input": 3}, "both"),
        (flat(3) | {"cacheRead": 1}, "'cacheRead' is not one of"),
        *((flat(bad), "must be a price") for bad in (-1, "NaN", "1e999", "1e-99", "$3", True)),
    ],
)
def test_a_malformed_price_is_refused_with_its_cause(entry, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Prices({"m": entry})


def test_context_windows_and_embedding_prices_are_known():
    assert context_window("claude-haiku-4-5") == 200_000
    assert context_window("home-made") == 128_000
    assert Prices().cost("text-embedding-3-small", Usage(1_000_000))[0] == Decimal("0.02")


def test_a_synced_price_has_the_tiers_that_models_dev_lists():
    tiers = [flat(rate) | {"tier": {"size": size}} for size, rate in [(32_000, 2), (272_000, 3)]]
    cost = flat(1) | {"tiers": tiers, "context_over_200k": flat(3)}
    price = models_dev.price_in({"openai": {"models": {"new": {"cost": cost}}}}, "new")
    assert [price.at(size).input for size in (32_000, 250_000, 272_001)] == [1, 2, 3]
