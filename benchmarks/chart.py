"""A bar chart as SVG. Each group has its own scale."""

COLOURS = ("#2563eb", "#94a3b8", "#cbd5e1")
BAR, GROUP, LEFT, LONGEST = 18, 92, 110, 430


def draw(rows):
    parts = []
    for row, (label, times) in enumerate(rows.items()):
        top = 24 + row * GROUP
        parts.append(f'<text x="12" y="{top}" font-weight="bold">{label} (shorter is better)</text>')
        for place, (name, ms) in enumerate(times.items()):
            y, width = top + 8 + place * BAR, LONGEST * ms / max(times.values())
            parts += [
                f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{name}</text>',
                f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="{BAR - 3}" fill="{COLOURS[place]}"/>',
                f'<text x="{LEFT + width + 6:.0f}" y="{y + 12}">{ms:.3g} ms</text>',
            ]
    size = f'width="620" height="{len(rows) * GROUP + 8}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([start, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
