"""The kinds of object that a spec file holds."""

from controller.model.spec import kinds as k
from controller.model.spec.fields import Block, Field
from controller.model.spec.job import JobSpec
from controller.model.spec.profile import ProfileSpec
from controller.model.spec.sweep import SweepSpec

API_VERSION = "ctl/v1"


class Metadata(Block):
    name = Field(k.NAME, "At most 63 of a-z, 0-9 and `-`.", required=True)
    labels = Field(k.map_of(k.LABEL, k.TEXT), "For selecting with `-l`.")


class Header(Block):
    api_version = Field(k.one_of(API_VERSION), "There is only one, which is the default.")
    metadata = Field(k.block(Metadata), "Its name and labels.", required=True)
    status = Field(k.DATA, "Ignored, so that what `ctl get` prints can be applied.")


class Job(Header):
    """One piece of work, continued until it is done."""

    kind = Field(k.one_of("Job"), "Its kind.", required=True)
    spec = Field(k.block(JobSpec), "What runs, where, and what happens when it stops.", required=True)


class Template(Header):
    """Part of a Job's spec, for others to extend. It never runs."""

    kind = Field(k.one_of("Template"), "Its kind.", required=True)
    spec = Field(k.block(JobSpec), "Any fields of a Job.", required=True)


class Profile(Header):
    """Defaults for one cluster or kind of machine."""

    kind = Field(k.one_of("Profile"), "Its kind.", required=True)
    spec = Field(k.block(ProfileSpec), "Where it applies, and what it gives.", required=True)


class Sweep(Header):
    """Many Jobs from one template."""

    kind = Field(k.one_of("Sweep"), "Its kind.", required=True)
    spec = Field(k.block(SweepSpec), "The template, and the points at which to run it.", required=True)


KINDS: dict[str, type[Header]] = {"Job": Job, "Sweep": Sweep, "Template": Template, "Profile": Profile}
