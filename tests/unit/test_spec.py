"""What is derived from a field's declaration."""

from controller.model.definition import Target, define
from controller.model.spec.job import JobSpec


def test_every_field_of_a_job_says_what_an_edit_to_it_does():
    assert [name for name, field in JobSpec.fields().items() if field.edit is None] == []


def test_each_class_of_edit_moves_its_own_digest():
    def digests(**fields):
        spec = JobSpec({"command": ["x"], **fields})
        found = define(spec, spec, Target("slurm"), ())
        return found.work, found.shape, found.policy

    def moved(**fields):
        return [new != old for new, old in zip(digests(**fields), digests(), strict=True)]

    assert moved(params={"a": 1}) == [True, True, False]
    assert moved(resources={"nodes": 2}) == [False, True, False]
    assert moved(restart={"errors": 2}) == [False, False, True]


def test_values_are_typed_and_defaults_are_not_stored():
    spec = JobSpec({"resources": {"time": "1h30m", "memory": "2G"}, "restart": {"errors": "unlimited"}})
    assert (spec.resources.time, spec.resources.memory, spec.restart.errors) == (5400, 2048, None)
    assert (spec.restart.backoff, spec.checkpoint, spec.restart.data) == (10, None, {"errors": "unlimited"})


def test_layers_merge_maps_replace_lists_and_remove_nulls():
    under = JobSpec({"env": {"A": "1", "B": "2"}, "after": ["a"], "resources": {"memory": "1G", "nodes": 2}})
    over = JobSpec({"env": {"B": None}, "after": ["b"], "resources": {"memoryPerGpu": "2G", "nodes": None}})
    merged = {"env": {"A": "1", "B": None}, "after": ["b"], "resources": {"memoryPerGpu": "2G"}}
    assert over.over(under).without_nulls().data == merged
