"""The `airlock` command. Each module in `commands/` defines a `command`, imported on demand."""

import importlib
import pkgutil

import click

from airlock.cli import commands
from airlock.core.errors import AirlockError
from airlock.core.spelling import did_you_mean


class Unusable(click.ClickException):
    """Wrong usage, or a file or store that cannot be read."""

    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        names = self.list_commands(ctx)
        if cmd_name not in names:
            ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, names)}")
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (AirlockError, OSError) as error:
            raise Unusable(str(error)) from error


@click.group("airlock", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="airlock-firewall", message="airlock %(version)s")
def main() -> None:
    """A firewall between an LLM agent and its tools."""
