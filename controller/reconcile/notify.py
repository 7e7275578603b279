"""Delivering notices. They wait in the store, so they outlast the controller, and a pass never waits for one."""

import asyncio
import time

from controller.model.run import Event
from controller.plan.notices import Notice
from controller.protocol.files import absolute
from controller.store.store import OutboxItem, Store

_TRIES = 15  # about nine hours
_FIRST_WAIT, _LONGEST_WAIT = 5.0, 5400.0
_TIMEOUT = 5.0
_AT_ONCE = 20


async def deliver(store: Store) -> float | None:
    """Send what is due. Returns when the next one will be."""
    now = time.time()
    if not store.outbox():
        return None
    with store.writing():  # claimed by putting it off, so that two processes do not both send it
        due = [each for each in store.outbox() if not now < each.due <= now + _LONGEST_WAIT + _TIMEOUT][:_AT_ONCE]
        for number, _, tries, _ in due:
            store.postpone(number, now + _TIMEOUT + min(_FIRST_WAIT * (2**tries - 1), _LONGEST_WAIT))
    queues: dict[str, list[OutboxItem]] = {}
    for each in due:
        queues.setdefault(repr(each.notice.webhook), []).append(each)
    await asyncio.gather(*(_in_order(store, notices) for notices in queues.values()))
    return min((when for _, when, _, _ in store.outbox()), default=None)


async def _in_order(store: Store, notices: list[OutboxItem]) -> None:
    problem = ""
    for number, _, tries, notice in notices:
        problem = problem or await _post(notice)
        if not problem or tries + 1 >= _TRIES:
            store.drop_notice(number)
        if problem and tries in (0, _TRIES - 1):
            about, following = notice.payload["ctl"], "giving up" if tries else "ctl will try again"
            what = about["kind"].lower(), about["name"], "NotifyFailed", f"{problem}; {following}"
            store.add_events([Event.about(time.time(), *what, warning=True)])


async def _post(notice: Notice) -> str:
    """What went wrong, in words that never hold the address, which is a secret."""
    import httpx

    url = notice.webhook
    try:
        if isinstance(url, dict):
            with open(absolute(url["file"], notice.project)) as file:
                url = file.read().strip()
        async with asyncio.timeout(_TIMEOUT), httpx.AsyncClient() as client:
            response = await client.post(url, json=notice.payload)
    except (TimeoutError, httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        return f"the webhook cannot be reached ({type(error).__name__})"
    except OSError as error:
        return f"cannot read the webhook's address from {error.filename}: {error.strerror}"
    return "" if response.is_success else f"the webhook answered {response.status_code}"
