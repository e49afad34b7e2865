"""The figures. Each is saved as a PDF for a paper and shown as an SVG in a page."""

import base64
import io
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from mlrl.arrays import Array
from mlrl.evaluation.tested import HISTOGRAM_BARS, Tested
from mlrl.files import replacing
from mlrl.report.cohort_tables import Flow
from mlrl.report.comparison import METRICS, OutsideScore
from mlrl.report.rows import Row
from mlrl.report.tables import CLASSIFIERS

STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "mlrl",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
}
COLOURS = [
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#7F3C8D",
    "#8C6D31",
    "#999999",
    "#B5BD00",
]
MOST_LINES = len(COLOURS)
GUIDE: Any = {"color": "#888888", "linewidth": 0.8, "linestyle": ":"}
PERCENT = FuncFormatter(lambda share, _: f"{100 * share:g}%")


def save(figure: Figure, path: Path, *, private: bool) -> None:
    with replacing(path, private=private) as draft:
        figure.savefig(draft, format=path.suffix[1:], dpi=200)


def data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def styled() -> Any:
    return mpl.rc_context(STYLE)


def training_figure(rows: Sequence[Row], measure: str, label: str) -> Figure | None:
    """A line for each run, as runs stop at different epochs."""
    if not any(row.first["epochs"] for row in rows):
        return None
    figure, axes = _plot("Epoch", label)
    for row, colour in zip(rows, COLOURS, strict=False):
        with_curves = [run.curves() for run in row.runs]
        for number, curves in enumerate(table for table in with_curves if table is not None):
            style = (
                {"alpha": 0.3, "linewidth": 0.7}
                if number
                else {"label": _short(row.label), "marker": ".", "markersize": 3}
            )
            axes.plot(curves["epoch"], curves[measure], color=colour, **style)
    if not axes.lines:
        return None
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend()
    return figure


def curve_figure(rows: Sequence[Row], name: str, outside: Sequence[OutsideScore] = ()) -> Figure | None:
    """Each row's curve, averaged over its runs, and a dashed one for each outside score."""
    if not all(name in run.result.get("test_curves", {}) for row in rows for run in row.runs):
        return None
    x_name, y_name = rows[0].first["test_curves"][name]
    figure, axes = _plot(*(axis.replace("_", " ").capitalize() for axis in (x_name, y_name)))
    for row, colour in zip(rows, COLOURS, strict=False):
        curves = [run.result["test_curves"][name] for run in row.runs]
        x, y = (np.mean([curve[axis] for curve in curves], 0) for axis in (x_name, y_name))
        axes.plot(x, y, color=colour, label=_short(row.label), linewidth=1.3)
    for score, colour in zip(outside, COLOURS[len(rows) :], strict=False):
        axes.plot(*score.curves[name].values(), "--", color=colour, label=_short(score.name), linewidth=1.1)
    prevalence = np.mean([run.result["test_prevalence"] for row in rows[:MOST_LINES] for run in row.runs])
    if name == "precision_recall":
        axes.axhline(prevalence, **GUIDE)
        axes.set_ylim(bottom=0)
    elif name == "net_benefit":
        axes.plot(x, prevalence - (1 - prevalence) * x / (1 - x), **GUIDE | {"linestyle": "--"}, label="treat everyone")
        axes.axhline(0, **GUIDE, label="treat no one")
        axes.set_ylim(-0.2 * prevalence, 1.1 * prevalence)
    else:
        axes.axline((0, 0), slope=1, **GUIDE)
    axes.legend()
    return figure


def calibration_figure(tested: Tested) -> Figure:
    """The observed rate by risk, above a histogram of the risks."""
    plot, figure = tested.calibration_plot(), Figure(figsize=(4.2, 4.2))
    figure.subplots_adjust(left=0.2, right=0.95, bottom=0.11, top=0.97, hspace=0.08)
    axes: Any = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    rates, spread = axes
    risk, rate, low, high = plot.curve
    rates.fill_between(risk, low, high, color=COLOURS[0], alpha=0.15, linewidth=0)
    rates.plot(risk, rate, color=COLOURS[0], linewidth=1.3)
    risk, rate, low, high = plot.points
    reach = np.abs([rate - low, high - rate])
    rates.errorbar(risk, rate, reach, fmt="o", color="black", markersize=2.5, linewidth=0.7)
    rates.axline((0, 0), slope=1, **GUIDE)
    rates.set(xlim=(0, max(plot.end, risk.max())), ylim=(0, max(plot.end, high.max())), ylabel="Observed rate")
    # A bar that had to be widened keeps its area, and the log scale shows the few high risks beside the many low ones.
    heights = plot.shares * plot.end / HISTOGRAM_BARS / np.diff(plot.edges)
    spread.stairs(heights, plot.edges, fill=True, color="#8a95a1")
    spread.set(xlabel="Predicted risk", ylabel="Samples", yscale="log", ylim=(heights.min() / 3, 1))
    spread.yaxis.set_minor_locator(NullLocator())
    for axis in (rates.yaxis, spread.xaxis, spread.yaxis):
        axis.set_major_formatter(PERCENT)
    return figure


def incidence_figure(curves: pd.DataFrame) -> Figure | None:
    """From `observed_curves`."""
    if not len(curves):
        return None
    figure, axes = _plot("Days", "Have had the outcome")
    for (group, own), colour in zip(curves.groupby("group", sort=False), COLOURS, strict=False):
        seen, predicted = own.dropna(subset="observed"), own.dropna(subset="predicted")
        axes.plot([0, *seen["day"]], [0, *seen["observed"]], color=colour, linewidth=1.3)
        axes.plot(predicted["day"], predicted["predicted"], "o", color=colour, markerfacecolor="none", label=group)
    axes.yaxis.set_major_formatter(PERCENT)
    axes.set(xlim=0, ylim=0)
    axes.legend(reverse=True)
    return figure


def flow_figure(flow: Flow) -> Figure:
    """The page's diagram, for a paper. Lengths on its vertical axis are in lines of text."""
    texts = ["\n".join(textwrap.fill(line, 62) for line in ["Left out", *lines]) for lines in flow.left_out]
    gaps = [text.count("\n") + 4 if lines else 2 for text, lines in zip(texts, flow.left_out, strict=True)]
    height = sum(gaps) + 2 * len(flow.boxes) + 9
    figure = Figure(figsize=(6.5, height * 0.16))
    axes: Any = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(height, -0.5))
    axes.set_axis_off()

    def box(text: str, x: float, y: float, align: str = "center") -> None:
        axes.text(x, y, text, ha=align, va="center", bbox={"boxstyle": "square,pad=0.5", "fc": "white", "lw": 0.7})

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": "black", "lw": 0.7}, zorder=1)

    y = 1.0
    for text, lines, left_out, gap in zip(flow.boxes, flow.left_out, texts, gaps, strict=False):
        box(text, 0.02, y, "left")
        arrow((0.17, y), (0.17, y + gap + 1.2))
        if lines:
            arrow((0.17, y + 1 + gap / 2), (0.28, y + 1 + gap / 2))
            box(left_out, 0.29, y + 1 + gap / 2, "left")
        y += gap + 2
    box(flow.boxes[-1], 0.02, y, "left")
    for number, (heading, lines) in enumerate(flow.splits.items()):
        x = 0.17 + number / 3
        axes.plot([0.17, 0.17, x], [y, y + 1.8, y + 1.8], color="black", linewidth=0.7, zorder=1)
        arrow((x, y + 1.6), (x, y + 3.7))
        box("\n".join([heading, *lines]), x, y + 6)
    return figure


def probe_figure(probes: pd.DataFrame, metric: str) -> Figure:
    figure, axes = _plot("Classifier", METRICS[metric])
    classifiers = [name for name in CLASSIFIERS if name in set(probes["classifier"])]
    representations = list(probes.groupby("representation"))[:MOST_LINES]
    for index, (name, scores) in enumerate(representations):
        values = scores.groupby("classifier")[metric].agg(["mean", "std"]).reindex(classifiers)
        x = np.arange(len(classifiers)) + 0.7 * ((index + 0.5) / len(representations) - 0.5)
        axes.errorbar(
            x,
            values["mean"],
            values["std"].fillna(0),
            fmt="o",
            markersize=3,
            linewidth=0.8,
            color=COLOURS[index],
            label=_short(str(name)),
        )
    axes.set_xticks(range(len(classifiers)), [CLASSIFIERS[name] for name in classifiers])
    figure.subplots_adjust(top=0.84)
    axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=0.8, handletextpad=0.2)
    return figure


def code_map(points: Array, chapters: Sequence[str], labels: Sequence[str]) -> Figure:
    """The first points, which are the commonest codes, get `labels`."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes: Any = figure.subplots()
    palette = mpl.colormaps["tab20"]
    for index, chapter in enumerate(sorted(set(chapters))):
        axes.scatter(
            *points[np.array(chapters) == chapter].T, s=14, color=palette(index % 20), label=chapter, linewidths=0
        )
    for point, label in zip(points, labels, strict=False):
        axes.annotate(label, point, fontsize=6, xytext=(2, 2), textcoords="offset points")
    axes.set_axis_off()
    figure.legend(loc="outside right center")
    return figure


def _plot(x_label: str, y_label: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4.2, 3.3))
    figure.subplots_adjust(left=0.19, right=0.97, bottom=0.14, top=0.96)
    return figure, figure.subplots(subplot_kw={"xlabel": x_label, "ylabel": y_label})


def _short(label: str) -> str:
    return label if len(label) <= 44 else f"{label[:20]}…{label[-23:]}"
