"""What the rounds of a row come to, as a record, a line of a Markdown table and a bar of a plot."""

import statistics

from speed.rows import TUNED

HEADER = "| Work | Unit | Ours | Against | Ratio | Target | With allocator | Target |\n" + "|---" * 8 + "|"


def _side(timings):
    seconds, memory, resident, accuracy = zip(*timings, strict=True)
    return {
        "median": statistics.median(seconds),
        "seconds": seconds,
        "memory": max(memory),
        "resident": max(resident),
        "accuracy": accuracy[0] and statistics.median(accuracy),
    }


def record_of(row, rounds):
    """`rounds` has the timings of each side."""
    sides = {name: _side(timings) for name, timings in rounds.items()}
    own, *others = sides

    def ratio(names):
        return min(sides[name]["median"] for name in names) / sides[own]["median"] if names else None

    as_installed = [name for name in others if not name.endswith(TUNED)]
    ratios = {"ratio": ratio(as_installed), "tuned_ratio": ratio(others) if others != as_installed else None}
    return row._asdict() | {"sides": sides} | ratios


def _cell(side, unit):
    scale, places = (1, 2) if unit == "s" else (1000, 2 if side["median"] < 0.01 else 1)
    seconds = side["median"], min(side["seconds"]), max(side["seconds"])
    median, least, most = (f"{scale * value:,.{places}f}" for value in seconds)
    return (
        median
        + f" ({least}–{most})" * (len(side["seconds"]) > 1)
        + f", {side['memory']:.1f}/{side['resident']:.1f} GB"
        + (f", accuracy {side['accuracy']:.3f}" if side["accuracy"] else "")
    )


def _against(ratio, target):
    shown = "" if ratio is None else f"{ratio:.2f}×"
    return shown, "" if target is None else f"{target:.3g}×, {'met' if ratio >= target else 'missed'}"


def line_of(record):
    unit, limit, ((_, own), *others) = record["unit"], record["limit"], record["sides"].items()
    ratio = _against(record["ratio"], record["target"])
    if limit:
        ratio = "", f"{limit} s, {'met' if own['median'] <= limit else 'missed'}"
    peers = "; ".join(f"{name}: {_cell(side, unit)}" for name, side in others)
    tuned = _against(record["tuned_ratio"], record["tuned_target"])
    return f"| {' | '.join([record['title'], unit, _cell(own, unit), peers, *ratio, *tuned])} |"


def plot(records, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    records = [record for record in records if record["ratio"]]
    figure = Figure((9, 1.3 + 0.3 * len(records)), layout="constrained")
    axes = figure.subplots()
    kinds = (
        ("ratio", "target", "Against the fastest other side", "#2b6cb0"),
        ("tuned_ratio", "tuned_target", "With allocator settings for the peers", "#a3c4e8"),
    )
    marks = []
    for number, (ratio, target, label, colour) in enumerate(kinds):
        shown = [
            (row + (0.4 * number - 0.2) * bool(record["tuned_ratio"]), record)
            for row, record in enumerate(records)
            if record[ratio]
        ]
        places, ratios = [place for place, _ in shown], [record[ratio] for _, record in shown]
        # Bars start at 1, so one that points left is a loss.
        axes.barh(places, [value - 1 for value in ratios], 0.4, 1, color=colour, label=label)
        for place, record in shown:
            axes.text(1.02 * max(1, record[ratio]), place, f"{record[ratio]:.1f}×", va="center", size=7)
        marks += [(record[target], place) for place, record in shown if record[target]]
    if marks:
        axes.scatter(*zip(*marks, strict=True), 70, "#c53030", "|", label="Target", zorder=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(records)), [record["title"] for record in records], size=8)
    axes.set(ylim=(len(records) - 0.5, -0.5), xlabel="The other side's time over ours")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    with rc_context({"svg.fonttype": "none"}):  # text as text keeps the file small
        figure.savefig(path, dpi=120)
