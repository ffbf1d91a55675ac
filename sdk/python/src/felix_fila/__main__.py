"""The `felix-fila` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys

from . import App, Error, __version__
from .worker import logs


def main() -> int:
    parser = argparse.ArgumentParser(prog="felix-fila")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    worker = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "worker",
        help="run an application's tasks",
        description="Runs an application's tasks. SIGTERM lets the running jobs finish, and "
        "Ctrl-C returns them to their queues. FILA_ADDR says where the broker is.",
    )
    worker.add_argument("app", metavar="MODULE:APP", help="a felix_fila.App, such as tasks:app")
    worker.add_argument(
        "-q", "--queue", action="append", help="run only this queue's task; may be repeated"
    )
    worker.add_argument(
        "--log-level",
        type=str.lower,
        choices=["debug", "info", "warning", "error"],
        default="info",
        help="unless the application sets up logging itself (default: info)",
    )
    arguments = parser.parse_args()
    try:
        app = _load(arguments.app, worker)
        logs.configure(arguments.log_level.upper())
        app.run(arguments.queue)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _load(target: str, parser: argparse.ArgumentParser) -> App:
    name, _, attribute = target.partition(":")
    if not all(name.split(".")) or name.endswith(".py") or os.sep in name:
        parser.error(f"{name!r} is not the name of a module, such as tasks or shop.tasks")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        # What the module itself cannot import is best told by the traceback.
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        parser.error(f"there is no module {name} in {os.getcwd()} or among the installed ones")
    app = getattr(module, attribute or "app", None)
    if not isinstance(app, App):
        parser.error(f"{name} has no felix_fila.App called {attribute or 'app'}")
    return app


if __name__ == "__main__":
    sys.exit(main())
