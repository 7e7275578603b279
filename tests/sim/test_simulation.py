import pytest

from controller.node.supervise import claim
from controller.plan import pipelines
from controller.protocol.phases import Phase
from controller.reconcile import collect, observe
from controller.reconcile.pipeline import Pipeline
from tests.sim.simulation import simulate


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_the_promises_hold(first):
    for seed in range(first, first + 50):
        simulate(seed)


@pytest.mark.parametrize("seed", [90, 886, 1133])
def test_a_cancel_of_ctls_own_is_known_for_that_after_the_database_is_lost(seed):
    sim = simulate(seed)
    assert sim.faults["database lost"] and any(line[1] == "ctl cancels" for line in sim.trace)


def test_a_run_that_was_queued_when_the_database_was_lost_still_goes_stale():
    async def scenario(sim):
        async def run_until(phase):
            for _ in range(50):
                await sim.controllers[0].run_pass()
                if (run := sim.store.runs.current("b")["b"]).phase is phase:
                    return run
                sim.cluster.advance(65)
            raise AssertionError(f"b was never {phase}")

        sim.is_stormy, sim.cluster.submit_limit = False, 100
        sim.specs = {"a": {"command": ["v1"]}, "b": {"command": ["v1"], "after": ["a"]}}
        sim.apply()
        await run_until(Phase.QUEUED)
        sim.lose_database()
        assert not Pipeline(sim.store).stale_because(await run_until(Phase.SUCCEEDED))
        sim.specs["a"]["command"] = ["v2"]
        sim.apply()
        assert Pipeline(sim.store).stale_because(await run_until(Phase.SUCCEEDED))

    simulate(0, scenario=scenario)


def test_a_seed_replays():
    assert simulate(7).trace == simulate(7).trace != simulate(8).trace


def without_token_search(patch):
    patch.setattr(observe.Queue, "_by_token", lambda *_: None)
    patch.setattr(observe.Observer, "find_untracked", lambda *_: None)
    return "earlier submission was in the queue"


def without_claim(patch):
    patch.setattr(claim, "decide_claim", lambda *_: claim.ClaimDecision.ENTER)
    return "two live copies|was run again"


def without_tombstone(patch):
    patch.setattr(
        collect,
        "_replace_with_tombstone",
        lambda run: collect.folders.throw_away(run.folder, run.context.shared_dir) or True,
    )
    return "had finished, and was run again"


def without_staleness(patch):
    patch.setattr(pipelines, "stale", lambda _: {})
    return "stale in silence"


@pytest.mark.parametrize("sabotage", [without_token_search, without_claim, without_tombstone, without_staleness])
def test_it_notices_when_a_safeguard_is_taken_out(monkeypatch, sabotage):
    with pytest.raises(AssertionError, match=sabotage(monkeypatch)):
        for seed in range(100):
            simulate(seed)
