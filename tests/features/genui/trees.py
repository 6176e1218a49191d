"""Trees of components, as a model would write them."""


def node(type, /, *children, **props):
    return {"type": type, "props": props} | ({"children": list(children)} if children else {})


MONTHS = ["January", "February", "March", "April", "May", "June"]
SERIES = [
    {"name": "Revenue", "values": [1200, 1850, 900, 2400, 2100, 2950]},
    {"name": "Margin", "values": [300, 420, -250, None, 510, 880]},
]
ORDERS = node(
    "Table",
    title="Orders",
    columns=["Item", "Count", "Total"],
    rows=[
        ["Teapot", 2, "$48.00"],
        ["![x](/x.png) <b>bold</b>", 1, None],
        ["Kettle", 12, "$610.50"],
    ],
)
EVERYTHING = node(
    "Card",
    node("Text", text="The first half of the year", style="muted"),
    node(
        "Figures",
        items=[
            {"label": "Sales", "value": "$11,400", "note": "+12% on last year"},
            {"label": "Refunds", "value": 3},
        ],
    ),
    ORDERS,
    node("Chart", title="By month", labels=MONTHS, series=SERIES),
    node("Chart", kind="line", labels=MONTHS, series=SERIES),
    node(
        "Stack",
        node("Callout", tone="warning", title="Low stock", text="Two teapots are left."),
        node("Steps", items=[{"text": "Paid", "when": "2 May", "done": True}, {"text": "Shipped"}]),
        direction="row",
    ),
    node("Code", language="diff", code=" name: tea\n-price: 4\n+price: 5\n"),
    node(
        "Sources", items=[{"title": "Policy", "url": "https://shop.test/p", "excerpt": "30 days"}]
    ),
    node(
        "Frame",
        title="A dice roller",
        summary="Rolls a die.",
        height=60,
        html="<button>Roll</button>",
    ),
    title="Sales report",
)
