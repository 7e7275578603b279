"""metrics."""

import shutil
import sys

import click

from controller.cli.common import command, complete_names, emit, fresh_client, output, printable
from controller.model.errors import NotFound, suggestion
from controller.model.run import Run
from controller.views import metrics as curves
from controller.views.results import to_csv

_COLOURS = ("cyan", "yellow", "magenta", "green", "red", "blue")


@command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...", shell_complete=complete_names)
@click.option("--metric", "wanted", multiple=True, help="Which. Default: the main one, or with -o, all.")
@output("json", "yaml", "csv")
def metrics(names: tuple[str, ...], wanted: tuple[str, ...], output: str | None) -> None:
    """Draw the curves of Jobs, of runs by their ids, or of a Sweep's trials."""
    selector, runs, objective = fresh_client().selector, list[Run](), ""
    for work in selector.select(names, run_ids=True).work:
        if isinstance(work, Run):
            runs.append(work)
        else:
            runs += [run for run in selector.trials(work.name) if not run.collected]
            objective = work.spec.objective.metric if work.spec.objective else objective
    found = {run.job if run.current else run.id: curves.Curves().refresh(run) for run in runs}
    known = list(dict.fromkeys(name for each in found.values() for name in each))
    if not known and not output:
        raise NotFound(
            f"{', '.join(names)}: no metrics yet; ctl reads metrics.json, or what the spec's metrics block names"
        )
    for name in (name for name in wanted if name not in known and known):
        raise NotFound(
            f'there is no metric "{name}"' + suggestion(name, known, otherwise=f"known: {', '.join(known[:20])}")
        )
    if output:
        rows = [row for label, each in found.items() for row in curves.by_step(label, each, wanted)]
        flat = (
            {
                "name": row["name"],
                "step": row["step"],
                **{f"{'values.' * (key == 'name')}{key}": value for key, value in row["values"].items()},
            }
            for row in rows
        )
        return (
            click.echo(to_csv(list(flat), ("name", "step")), nl=False)
            if output == "csv"
            else emit({"items": rows}, output)
        )
    for name in wanted or [curves.main_metric(runs[0], known, objective) or known[0]]:
        click.echo(_chart(name, {label: each[name] for label, each in found.items() if name in each}))
    if not wanted and known[1:]:
        click.echo(printable(f"--metric takes {', '.join(known[:20])}"))
    return None


def _chart(name: str, by_run: dict[str, curves.Curve]) -> str:
    import plotille

    figure, legend = plotille.Figure(), []
    figure.width, figure.height = max(20, shutil.get_terminal_size().columns - 30), 15
    figure.x_label, figure.y_label, figure.origin = "step", printable(name), False
    first, end = min(each.steps[0] for each in by_run.values()), max(each.steps[-1] for each in by_run.values())
    figure.set_x_limits(float(first), float(first + (end - first or 1) * 1.01))
    figure.with_colors = sys.stdout.isatty()
    figure.register_label_formatter(float, lambda value, chars, **_: f"{value:<{chars}.4g}")
    for number, (label, curve) in enumerate(by_run.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        if points := [(float(step), float(value)) for step, value in curve.thinned(400) if not isinstance(value, str)]:
            (figure.plot if points[1:] else figure.scatter)(*zip(*points, strict=True), lc=colour)
        last = curve.values[-1] if isinstance(curve.values[-1], str) else f"{curve.values[-1]:.6g}"
        legend.append(f"{click.style(label, fg=colour)}: {printable(name)} {last} at step {curve.steps[-1]:.12g}")
    return "\n".join([figure.show(), *legend])
