"""The standings as an SVG: a small panel of bars for each figure."""

from collections.abc import Iterator, Sequence

from .runs import Line
from .standings import BULLMQ, NAMES, TARGETS, Target, best, figures, number

COLUMNS, WIDTH, HEIGHT = 3, 280, 92
BAR_LEFT, LONGEST_BAR, BAR_STEP = 84, 120, 17
# Mid tones and no background, so that it reads on a light page and on a dark one.
INK, OURS, THEIRS = "#757e89", "#2f7de1", "#9aa3ad"


def chart(lines: Sequence[Line]) -> str:
    # A stand-in is another measurement, and a bar beside it would mislead.
    drawn = [(target, figures(target, lines)) for target in TARGETS if target.rivals and not target.stand_in]
    drawn = [(target, found) for target, found in drawn if "retake" in found]
    size = WIDTH * min(COLUMNS, len(drawn)), HEIGHT * -(-len(drawn) // COLUMNS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{size[0]}" height="{size[1]}"'
        f' viewBox="0 0 {size[0]} {size[1]}" role="img"'
        f' font-family="system-ui, sans-serif" font-size="11" fill="{INK}">',
        "<title>Retake beside other job queues on Redis</title>",
    ]
    for place, (target, found) in enumerate(drawn):
        row, column = divmod(place, COLUMNS)
        parts += [f'<g transform="translate({column * WIDTH} {row * HEIGHT})">', *panel(target, found), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def panel(target: Target, found: dict[str, float]) -> Iterator[str]:
    wanted = ("retake", best(target, found, target.rivals), best(target, found, BULLMQ))
    peers = list(dict.fromkeys(peer for peer in wanted if peer))
    yield f'<text y="13" font-size="13" font-weight="600">{target.title}</text>'
    yield f'<text y="27">{target.unit}, {"more" if target.is_rate else "less"} is better</text>'
    longest = max(found[peer] for peer in peers)
    for place, peer in enumerate(peers):
        top, length = 34 + place * BAR_STEP, max(1.0, LONGEST_BAR * found[peer] / longest if longest > 0 else 0)
        fill = OURS if peer == "retake" else THEIRS
        yield f'<text y="{top + 10}">{NAMES[peer]}</text>'
        yield f'<rect x="{BAR_LEFT}" y="{top}" width="{length:.1f}" height="12" rx="2" fill="{fill}"/>'
        yield f'<text x="{BAR_LEFT + length + 5:.1f}" y="{top + 10}">{number(found[peer])}</text>'
