"""Draws the ratios as bars, each with its target."""

from pathlib import Path

from matplotlib.figure import Figure


def draw(path: Path, bars: list[tuple[str, float, float]]) -> None:
    """Each bar is a label, a ratio and a target."""
    labels, ratios, targets = zip(*reversed(bars), strict=True)
    figure = Figure(figsize=(9, 0.35 * len(bars) + 1), layout="constrained")
    axes = figure.subplots()
    colors = [
        "#3b7fb6" if ratio <= target else "#d9822b" for ratio, target in zip(ratios, targets, strict=True)
    ]
    axes.barh(labels, ratios, color=colors)
    axes.margins(y=0.01)
    axes.scatter(targets, labels, marker="|", s=300, color="black", label="target", zorder=3)
    axes.axvline(1, color="gray", linestyle=":", label="baseline")
    axes.set_xlabel("Our time over the baseline's; shorter is faster")
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, markerscale=0.6)
    figure.savefig(path, dpi=100)
