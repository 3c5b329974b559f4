"""The ``allelo`` program, with its commands in workflow order."""

import atexit
import errno
import gc
import os
from typing import Any

import click

import allelo
from allelo.cli.commands.call import call
from allelo.cli.commands.inputs import inspect, repair
from allelo.cli.commands.merge import merge
from allelo.cli.commands.results import compare, export, plot, review, train_validator
from allelo.cli.commands.simulate import demo, simulate
from allelo.cli.output import replace_control_characters, verbose_option
from allelo.core.allocator import retain_freed_memory

_COMMANDS = (
    *(call, review, merge, export, train_validator),
    *(repair, plot, inspect, compare, simulate, demo),
)


class _Program(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands in workflow order, without truncating their summaries."""
        rows = [(name, command.get_short_help_str(100)) for name, command in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        """Run a command, and turn an expected error into one line and exit status 1."""
        # The matrices are tiny, and idle BLAS threads would only spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Imports create so many objects that frequent garbage collections slow small runs.
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)  # the collection at exit frees nothing that matters
        retain_freed_memory()
        try:
            return super().invoke(ctx)
        except allelo.AlleloError as error:
            message = str(error)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            prefix = f"{error.filename}: " if error.filename else ""
            message = f"{prefix}{error.strerror or error}. Correct that and repeat the command."
        raise click.ClickException(replace_control_characters(message))


@click.group(
    cls=_Program,
    commands=list(map(verbose_option, _COMMANDS)),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(allelo.__version__, prog_name="allelo")
@verbose_option
def main() -> None:
    """SNP genotypes from raw intensities, with no vendor software or cluster file."""
