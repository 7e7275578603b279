"""The clusters that this machine knows. They are all that it keeps."""

import json
import os
from typing import NamedTuple

from controller.model.errors import CtlError, NotFound, suggestion

LOCAL = "local"  # stands for no context


class Context(NamedTuple):
    name: str
    host: str
    dir: str = ""
    ctl: str = "ctl"


class Contexts(NamedTuple):
    known: dict[str, Context]
    current: str = ""

    def named(self, name: str) -> Context:
        if name not in self.known:
            remedy = suggestion(name, self.known, otherwise="ctl context add makes one")
            raise NotFound(f'there is no context "{name}"{remedy}')
        return self.known[name]


def folder() -> str:
    return os.path.expanduser(os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "ctl"))


def load() -> Contexts:
    path = f"{folder()}/contexts.json"
    try:
        with open(path, "rb") as file:
            data = json.load(file)
        return Contexts({name: Context(name, **each) for name, each in data["contexts"].items()}, data["current"])
    except FileNotFoundError:
        return Contexts({})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CtlError(f"{path} is damaged ({error}); mend it, or remove it and add your contexts again") from None


def save(contexts: Contexts) -> None:
    from controller.protocol import files

    known = {name: {"host": each.host, "dir": each.dir, "ctl": each.ctl} for name, each in contexts.known.items()}
    files.write(f"{folder()}/contexts.json", json.dumps({"current": contexts.current, "contexts": known}, indent=2))


def chosen(given: str | None) -> Context | None:
    """Return the context that is given, or else $CTL_CONTEXT's, or else the current one unless $CTL_STATE is set."""
    name = given or os.environ.get("CTL_CONTEXT") or ("" if os.environ.get("CTL_STATE") else load().current)
    return None if name in ("", LOCAL) else load().named(name)
