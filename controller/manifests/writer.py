"""Printing specs so that they read back the same, `1e-4` and `010` included."""

import json
import os
import re
from typing import Any

from controller.protocol.values import AS_TYPED, is_as_typed


def to_json(data: Any, indent: int | None = 2) -> str:
    """Return JSON with numbers as they were typed.

    Python's encoder cannot do that, so each goes in as a marked string.
    """
    mark = os.urandom(8).hex()

    def marked(value: Any) -> Any:
        if is_as_typed(value):
            return mark + value[AS_TYPED]
        if isinstance(value, dict):
            return {key: marked(item) for key, item in value.items()}
        return [marked(item) for item in value] if isinstance(value, list | tuple) else value

    # YAML cannot read the pairs of escapes that JSON makes of an emoji, and cannot take control characters bare.
    encoded = json.dumps(marked(data), indent=indent, ensure_ascii=False)
    encoded = re.sub(
        "[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", encoded
    )
    return re.sub(f'"{mark}(.*?)"', lambda match: match[1].lower() if match[1].isalpha() else match[1], encoded)


def to_yaml(data: Any) -> str:
    import yaml  # `ctl get` is quicker without it

    from controller.manifests.reader import scalar

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def represent_text(dumper: Dumper, value: str) -> yaml.Node:
        style = "|" if "\n" in value else None if scalar(value) == value and value[0].isascii() else '"'
        return dumper.represent_scalar("tag:yaml.org,2002:str", str(value), style)

    def represent_map(dumper: Dumper, value: dict[str, Any]) -> yaml.Node:
        if not is_as_typed(value):
            return dumper.represent_dict(value)
        tag = dumper.resolve(yaml.ScalarNode, value[AS_TYPED], (True, False))  # type: ignore[no-untyped-call]
        return dumper.represent_scalar(tag, value[AS_TYPED])

    def represent_list(dumper: Dumper, value: Any) -> yaml.Node:
        flat = all(isinstance(item, str | int | float) or is_as_typed(item) for item in value)
        return dumper.represent_sequence("tag:yaml.org,2002:seq", value, flow_style=flat)

    Dumper.add_multi_representer(str, represent_text)
    Dumper.add_representer(str, represent_text)
    Dumper.add_multi_representer(dict, represent_map)
    Dumper.add_representer(dict, represent_map)
    Dumper.add_representer(float, lambda dumper, value: represent_map(dumper, {AS_TYPED: json.dumps(value)}))
    for kind in (list, tuple):
        Dumper.add_representer(kind, represent_list)
    return yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=110)
