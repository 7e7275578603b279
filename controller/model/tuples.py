"""Named tuples that are changed often."""

from typing import Any, TypeVar

T = TypeVar("T")


def quick_replace(kind: type[T]) -> type[T]:
    """Makes `_replace` cost by the fields that change. Python's own costs by all of them, which shows in a sweep."""
    wide: Any = kind
    places = {name: at for at, name in enumerate(wide._fields)}

    def replace(self: tuple[Any, ...], /, **changes: Any) -> Any:
        values = list(self)
        for name, value in changes.items():
            values[places[name]] = value
        return tuple.__new__(wide, values)

    wide._replace = replace
    return kind
