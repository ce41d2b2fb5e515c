"""`manage.py runjobs` is `inproc-queue run` for the project's queue."""

import os
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from .....cli import main
from .....cli.running import run

TARGET = "inproc_queue.integrations.django:jobs"


class Command(BaseCommand):
    help = run.help or ""

    def add_arguments(self, parser: CommandParser) -> None:
        """Declare the flags of `run`, and collect them as they are for it to judge."""
        for option in run.params:
            about = getattr(option, "help", None)
            for flag in [*option.opts, *option.secondary_opts] if option.param_type_name == "option" else []:
                if getattr(option, "is_flag", False):
                    parser.add_argument(flag, dest="flags", action="append_const", const=flag, help=about)
                else:
                    metavar = option.metavar or flag[2:].upper()
                    spell = f"{flag}={{}}".format
                    parser.add_argument(flag, dest="flags", action="append", type=spell, metavar=metavar, help=about)

    def handle(self, *args: Any, **options: Any) -> None:
        flags = options["flags"] or []
        if "--reload" in flags:  # It starts fresh interpreters, which do not go through manage.py.
            os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        main(["run", TARGET, *flags], prog_name="inproc-queue")
