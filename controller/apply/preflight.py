"""Asking Slurm about an edit before it costs a queued job its place."""

import asyncio
from collections.abc import Mapping

from controller.model.definition import Definition
from controller.model.run import Run
from controller.reconcile.world import World
from controller.store.workspace import Workspace

_MOST_ASKED = 20


def rejections(workspace: Workspace, edits: Mapping[str, tuple[Run, Definition]]) -> list[str]:
    """Return an error for each edit that Slurm would reject. `edits` has queued runs and their new definitions."""
    return asyncio.run(_rejections(World(workspace), edits))


async def _rejections(world: World, edits: Mapping[str, tuple[Run, Definition]]) -> list[str]:
    found = []
    for name, (run, new) in list(edits.items())[:_MOST_ASKED]:
        backend = world.backend(new.target)
        why = await backend.rejection(run._replace(definition=new).request)
        # A site that also rejects the request that it has queued is objecting to the question, and not to the edit.
        if why and not await backend.rejection(run.request):
            found.append(f"{name}: Slurm would reject the edit: {why}; nothing was applied, so it keeps its place")
    return found
