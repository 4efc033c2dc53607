"""A picture of a run's losses and validation figures."""

from pathlib import Path

from matplotlib.figure import Figure

from handrot.files import replacing

PANELS = {"loss": "Training losses", "validation": "Validation, %"}


def plot_history(history: list[dict[str, float]], path: Path) -> None:
    """Each record has a "step", and values named "loss/..." or "validation/..."."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for axes, (prefix, title) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        names = dict.fromkeys(name for row in history for name in row if name.startswith(prefix))
        for name in names:
            points = [(row["step"], row[name]) for row in history if name in row]
            axes.plot(*zip(*points, strict=True), ".-", label=name.partition("/")[2])
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
        if names:
            axes.legend()
    with replacing(path) as draft:
        figure.savefig(draft)
