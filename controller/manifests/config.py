"""Reading `config.yaml`, by the same reader and checks as a spec."""

import os

from controller.manifests import reader
from controller.model.config import Config
from controller.model.errors import Refused
from controller.protocol.codec import Doc


def load_config(path: str) -> Config:
    if not os.path.exists(path):
        return Config({})
    with open(path, "rb") as file:
        documents, problems = reader.read(path, file.read(reader.MOST_BYTES + 1))
    settings: Doc = {}
    for document in documents:
        from controller.manifests.validate import check

        data, invalid, _ = check(Config, document)
        settings |= data or {}
        problems += invalid
    if problems:
        raise Refused(problems)
    return Config(settings)
