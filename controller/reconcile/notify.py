"""Delivering notices. They wait in the store, so they outlast the controller, and a pass never waits for one.

Each webhook gets its notices in order. A process claims the oldest by putting it off, so no other sends it too.
"""

import asyncio
import contextlib
import email.utils
import time
from typing import NamedTuple

from controller.model.run import Event
from controller.model.spec.kinds import check_address
from controller.plan.notices import Notice
from controller.protocol.files import absolute
from controller.sources.git import hide_credentials
from controller.store.store import OutboxItem, Store

_TRIES = 15  # about nine hours
_FIRST_WAIT, _LONGEST_WAIT = 5.0, 5400.0
_TIMEOUT = 5.0
_CLAIM_SECONDS = 30.0
_SHORT_WAIT = 10.0  # a Retry-After up to this long is waited out, so that a command can finish its own notices


class Failure(NamedTuple):
    problem: str  # in words that never hold the address, which is a secret
    retry_after: float = 0


async def deliver(store: Store) -> float | None:
    """Send all that is due. Returns when the next one will be."""
    if not (waiting := _by_webhook(store)):
        return None
    await asyncio.gather(*(_send_in_order(store, webhook) for webhook in waiting))
    return min((items[0].due for items in _by_webhook(store).values()), default=None)


def _by_webhook(store: Store) -> dict[str, list[OutboxItem]]:
    queues: dict[str, list[OutboxItem]] = {}
    for item in store.outbox():
        queues.setdefault(repr(item.notice.webhook), []).append(item)
    return queues


async def _send_in_order(store: Store, webhook: str) -> None:
    while item := _claim(store, webhook):
        failure = await _post(item.notice)
        if failure and 0 < failure.retry_after <= _SHORT_WAIT:
            await asyncio.sleep(failure.retry_after)
            failure = await _post(item.notice)
        if failure:
            return _put_off(store, webhook, failure)
        store.drop_notice(item.number)
    return None


def _claim(store: Store, webhook: str) -> OutboxItem | None:
    with store.writing():
        now, item = store.workspace.now(), next(iter(_by_webhook(store).get(webhook, ())), None)
        if item is None or now < item.due <= now + _LONGEST_WAIT:  # beyond that, the clock has gone back
            return None
        store.postpone([item.number], now + _CLAIM_SECONDS)
        return item


def _put_off(store: Store, webhook: str, failure: Failure) -> None:
    with store.writing():
        now, items = store.workspace.now(), _by_webhook(store).get(webhook, [])
        wait = max(_FIRST_WAIT * 2 ** min((each.tries for each in items), default=0), failure.retry_after)
        store.postpone((each.number for each in items), now + min(wait, _LONGEST_WAIT), has_failed=True)
        for item in (each for each in items if each.tries in (0, _TRIES - 1)):
            about, following = item.notice.payload["ctl"], "giving up" if item.tries else "ctl will try again"
            message = f"{failure.problem}; {following}"
            store.add_events(
                [Event.about(now, about["kind"].lower(), about["name"], "NotifyFailed", message, warning=True)]
            )
            if item.tries:
                store.drop_notice(item.number)


async def _post(notice: Notice) -> Failure | None:
    import httpx

    url = notice.webhook
    try:
        if isinstance(url, dict):
            with open(absolute(url["file"], notice.project), encoding="utf-8-sig") as file:
                url = file.read().strip()
        check_address(url)
    except OSError as error:
        return Failure(f"cannot read the webhook's address from {error.filename}: {error.strerror}")
    except ValueError as error:
        return Failure(f"the webhook {error}")
    try:
        async with asyncio.timeout(_TIMEOUT), httpx.AsyncClient() as client:
            response = await client.post(url, json=notice.payload)
    except Exception as error:  # a proxy or certificate setting can fail in any way, and must not end the notifier
        cause = hide_credentials(str(error).replace(url, "the webhook"))
        return Failure(f"the webhook cannot be reached ({': '.join(filter(None, (type(error).__name__, cause)))})")
    if response.is_success:
        return None
    return Failure(f"the webhook answered {response.status_code}", _seconds(response.headers.get("Retry-After", "")))


def _seconds(retry_after: str) -> float:
    with contextlib.suppress(ValueError):
        is_number = retry_after.isdecimal()
        return (
            float(retry_after)
            if is_number
            else email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    return 0
