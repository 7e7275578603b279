"""A Profile's spec."""

from controller.model.spec import kinds as k
from controller.model.spec.fields import Block, Field
from controller.model.spec.job import Defaults
from controller.model.spec.policy import Notify


class Match(Block):
    kernel_release = Field(k.TEXT, "A glob for `uname -r`.")
    hostname = Field(k.TEXT, "A glob for this machine's name.")
    cluster_name = Field(k.TEXT, "A glob for Slurm's ClusterName.")


class Rest(Block):
    url = Field(
        k.matching("(https?://[^@\\s]+|unix:/\\S+)", "must be http://HOST:PORT, https://... or unix:/PATH"),
        "`http://HOST:PORT`, `https://...` or `unix:/PATH`.",
        required=True,
    )
    token_command = Field(k.TEXT, "A shell command that prints a token, such as `scontrol token`.")
    token_file = Field(k.TEXT, "A file that holds a token. It is read again when the token is refused.")


class ProfileSpec(Block):
    match = Field(k.block(Match), "It applies by itself on a machine where all of these hold.")
    priority = Field(k.WHOLE, "When several match, the highest wins. Default: 0.")
    extends = Field(k.NAME, "A Profile to lay this one over.")
    storage = Field(k.one_or_more(k.TEXT), "Where runs go: the first that can be used. Default: the state folder.")
    backend = Field(k.one_of("slurm", "local", "rest"), "`$CTL_BACKEND` outranks it.")
    rest = Field(k.block(Rest), "How to reach slurmrestd.")
    max_gpus = Field(
        k.POSITIVE, "The most GPUs that this workspace has queued or running at once. A range counts as its `max`."
    )
    defaults = Field(k.block(Defaults), "Any field of a Job but `command`, `python`, `profile`, `after` and `suspend`.")
    notify = Field(k.optional(k.block(Notify)), "For every Job and Sweep under this Profile.")
