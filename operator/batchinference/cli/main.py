"""The commands and their options. Each imports its work late, so that --help answers at once."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Batch LLM jobs on vLLM: every answer, or the reason why not.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Manifest = Annotated[Path, typer.Argument(metavar="FILE", help="A manifest with one BatchInference.")]


@app.command()
def run(
    file: Manifest,
    json: Annotated[bool, typer.Option("--json", help="Print the final status, alone, on standard output.")] = False,
    logs: Annotated[Path | None, typer.Option(help="A folder for the logs of the stages and the engine.")] = None,
) -> None:
    """Run a manifest on this machine, with the vllm on PATH."""
    from batchinference.cli.run import run_manifest

    raise typer.Exit(run_manifest(file, json, logs))


@app.command()
def render(
    file: Manifest,
    image: Annotated[str | None, typer.Option(help="The operator's image, as in the chart.")] = None,
) -> None:
    """Print the Jobs that the controller would create."""
    from batchinference.cli.render import render_manifest

    render_manifest(file, image)


def main() -> None:
    from batchinference.protocol.reasons import ProblemError

    try:
        app()
    except ProblemError as error:
        for problem in error.problems:
            typer.echo(f"{problem.reason}: {problem.message}\n  {problem.hint}", err=True)
        raise SystemExit(1) from None
