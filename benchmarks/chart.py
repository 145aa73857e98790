"""The headline as an SVG that reads on light and dark pages."""

from benchmarks.harness import NAMES, Results

_LEFT, _WIDTH, _ROW = 190, 470, 19
_COLOURS = {"redmr": "#d92d3a", "duck": "#5b8dd6"}  # DuckDB runs SQL, and the rest Python
_LABELS = NAMES | {"duck": "DuckDB (SQL)"}


def draw(results: Results) -> str:
    longest = max(timing.seconds for timings in results.values() for timing in timings.values())
    shapes, y = [], 8
    for name, timings in results.items():
        shapes.append(f'<text x="0" y="{y + 12}" font-weight="600">{name}</text>')
        for who, timing in sorted(timings.items(), key=lambda entry: entry[1].seconds):
            width, colour = _WIDTH * timing.seconds / longest, _COLOURS.get(who, "#9aa4b2")
            shapes.append(f'<text x="{_LEFT - 8}" y="{y + 12}" text-anchor="end">{_LABELS.get(who, who)}</text>')
            shapes.append(f'<rect x="{_LEFT}" y="{y}" width="{width:.0f}" height="{_ROW - 4}" rx="2" fill="{colour}"/>')
            shapes.append(f'<text x="{_LEFT + width + 6:.0f}" y="{y + 12}">{timing.seconds:.1f} s</text>')
            y += _ROW
        y += 12
    style = 'font-family="system-ui, sans-serif" font-size="13" fill="#737d8c"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{y}" {style}>', *shapes, "</svg>\n"]
    )
