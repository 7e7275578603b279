"""Which events are worth a message to a webhook, and its words."""

from typing import Any, NamedTuple

from controller.model.run import Event
from controller.model.spec.policy import Notify
from controller.protocol.codec import Doc


class Notice(NamedTuple):
    webhook: Any  # an address, or {"file": path}
    project: str  # from which a relative path starts
    payload: Doc


def notice(notify: Notify | None, event: Event, project: str) -> Notice | None:
    if not notify or not notify.webhook or event.reason not in notify.on:
        return None
    words = f"{event.kind}/{event.name} {event.reason}" + (f": {event.message}" if event.message else "")
    words = words.encode(errors="replace").decode()  # a file's name need not be UTF-8
    # These three are Slack's markup, with which a line from a log could ping a whole channel.
    text = words.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    details = {
        "kind": event.kind.capitalize(),
        "name": event.name,
        "event": event.reason,
        "message": event.message.encode(errors="replace").decode(),
    }
    return Notice(
        notify.webhook.url or {"file": notify.webhook.file}, project, {"text": text, "mrkdwn": False, "ctl": details}
    )
