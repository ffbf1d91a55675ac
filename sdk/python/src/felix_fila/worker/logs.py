"""The worker's log."""

import logging

log = logging.getLogger("felix_fila")


def configure(level: int | str) -> None:
    """Logs to stderr, unless the application has set logging up itself."""
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
