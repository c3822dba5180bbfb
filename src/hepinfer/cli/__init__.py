"""The ``hepinfer`` command. A subcommand's code loads only when it is the one asked for."""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from hepinfer.errors import HepinferError, nearest, without_credentials
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.plugin.registry import failed_plugins
from hepinfer.wording import with_flags

# Collecting garbage among the libraries' many objects, at import and at exit, costs a short run a
# quarter of its time.
_ALLOCATIONS_PER_COLLECTION = 200_000
_TOOLS = {
    "run": "Answer an analysis's questions, and write results and a report.",
    "init": "Draft an analysis file from ROOT files.",
    "inspect": "Show what a ROOT file or a model holds.",
    "histogram": "Fill a histogram from an ntuple.",
    "export": "Write one or several models as a pyhf workspace.",
    "plugins": "List the installed methods and formats, and any plugin that failed to load.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*QUESTIONS, *_TOOLS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _TOOLS:
            module = "run" if cmd_name == "run" else "tools"
            return getattr(importlib.import_module(f"{__name__}.{module}"), cmd_name)
        if cmd_name in QUESTIONS:
            from hepinfer.cli.question import command_for

            return command_for(cmd_name)
        hint = nearest(cmd_name, self.list_commands(ctx)) + failed_plugins()
        raise click.UsageError(f"No command {cmd_name!r}. {hint}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Questions"):
            formatter.write_dl([(name, question.summary) for name, question in QUESTIONS.items()])
        with formatter.section("Tools"):
            formatter.write_dl(list(_TOOLS.items()))


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="hepinfer")
def _hepinfer() -> None:
    """Limits, significances, posteriors and Bayes factors from one model.

    Exit status: 0 an answer, 2 bad input, 3 no trustworthy answer.
    """


@with_flags()
def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status.

    Parameters
    ----------
    arguments
        The words after ``hepinfer``; by default those of this process.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal's encoding has σ and ±
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _hepinfer.main(arguments, prog_name="hepinfer", standalone_mode=False) or 0
    except HepinferError as error:
        message = str(error)
        status = error.exit_status
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.ClickException as error:
        message = f"{error.format_message()} See --help."
        status = 2
    except click.Abort as error:
        if isinstance(error.__cause__, EOFError):  # a fault, which click takes for Ctrl-D
            raise error.__cause__ from None
        message = "Interrupted. The same command resumes a long run."
        status = 130
    except MemoryError:
        message = "Out of memory. Reduce the model, or use a larger machine."
        status = 3
    except OSError as error:
        message = f"{error}. Check the disk's space and permissions."
        status = 2
        _drop_unwritable_output()
    print(f"hepinfer: {message}", file=sys.stderr)
    return status


def program() -> NoReturn:
    """`main` as a whole process."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    try:
        status = main()
    except Exception as error:  # a fault in hepinfer or in a plugin
        import traceback

        place = traceback.extract_tb(error.__traceback__)[-1]
        status = 3
        message = (
            f"hepinfer: unexpected {type(error).__name__} in {place.filename}, line "
            f"{place.lineno}: {error}. Choose another method, and report this. The same call in "
            "Python shows the details."
        )
        print(without_credentials(message), file=sys.stderr)
    gc.freeze()
    sys.exit(status)


def _drop_unwritable_output() -> None:
    """Keep Python from failing on the same output again when it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        with contextlib.suppress(OSError):
            sys.stdout.close()
