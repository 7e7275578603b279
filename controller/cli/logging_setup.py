"""The service's log: readable lines, or JSON."""

import json
import logging
import time

from controller.cli.common import printable
from controller.views.documents import timestamp


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        event, when = getattr(record, "event", None), time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        words = (
            f"{event.kind}/{event.name} {event.reason}: {event.message}".removesuffix(": ") if event else record.message
        )
        return f"{when} {'warning: ' if record.levelno >= logging.WARNING and not event else ''}{printable(words)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": timestamp(record.created), "level": record.levelname.lower(), "message": record.getMessage()}
        if event := getattr(record, "event", None):
            line |= {"object": f"{event.kind}/{event.name}", "reason": event.reason}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_to_stderr(form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form == "json" else _Text())
    log = logging.getLogger("ctl")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
