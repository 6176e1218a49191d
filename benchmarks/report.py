"""Tables in Markdown, and a bar chart in SVG."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

_ROW, _GAP, _LEFT, _WIDTH = 15, 26, 170, 440
_STYLE = (
    "text{font:12px system-ui,sans-serif;fill:#1f2328}.title{font-weight:600}"
    ".ours{fill:#2f6feb}.peer{fill:#b6bec8}"
)


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def line(cells: Iterable[object]) -> str:
        shown = (f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
        return f"| {' | '.join(shown)} |"

    rule = "|---|" + "---:|" * (len(head) - 1)
    print(f"\n## {title}\n", line(head), rule, *map(line, rows), sep="\n", flush=True)


def chart(groups: Mapping[str, Mapping[str, float]], ours: Sequence[str]) -> str:
    """One group of bars for each workload, each scaled to its own longest."""
    shapes, y = [], 0
    for title, bars in groups.items():
        y += _GAP
        shapes.append(f'<text class="title" x="10" y="{y}">{escape(title)}</text>')
        for name, value in bars.items():
            y += _ROW
            width = value / max(bars.values()) * _WIDTH
            kind = "ours" if name in ours else "peer"
            shapes += [
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect class="{kind}" x="{_LEFT}" y="{y - 10}" width="{width:.0f}" height="12"/>',
                f'<text x="{_LEFT + width + 6:.0f}" y="{y}">{value:.1f}</text>',
            ]
    size = f'width="{_LEFT + _WIDTH + 60}" height="{y + _ROW}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"><style>{_STYLE}</style>'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])
