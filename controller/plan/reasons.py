"""Slurm's pending reasons, in plain words."""

import re

_NEVER = {
    "PartitionTimeLimit": "it asks for more time than the partition allows; lower resources.time",
    "PartitionNodeLimit": "the partition cannot give that number of nodes; change resources.nodes",
    "PartitionConfig": "it asks for more than the partition has; lower resources, or choose another partition",
    "BadConstraints": "no node satisfies its constraints",
    "InvalidAccount": "its account is not valid",
    "InvalidQOS": "its QOS is not valid",
    "AccountNotAllowed": "its account may not use this partition",
    "QOSNotAllowed": "its QOS may not use this partition",
    "DependencyNeverSatisfied": "a dependency in slurm.sbatchArgs cannot be met",
    "MaxMemPerLimit": "it asks for more memory than the partition allows",
    r"(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?": "it asks for more than its QOS or account allows one job",
    r"QOSMin\w+": "it asks for less than its QOS demands",
}
_WAITING = {
    "Priority": "jobs of higher priority are ahead of it",
    "Resources": "it is next, and waits for nodes to come free",
    "BeginTime": "Slurm makes it wait before it may start, as it does after every requeue",
    "JobArrayTaskLimit": "the sweep's maxParallel is reached",
    "JobHeldUser": "a person holds it; scontrol release lets it go",
    "JobHeldAdmin": "an administrator holds it",
    "Dependency": "it waits for a dependency in slurm.sbatchArgs",
    "Reservation": "it waits for its reservation",
    "Licenses": "it waits for a licence",
    "PartitionDown|PartitionInactive": "its partition is down",
    "ReqNodeNotAvail.*|Nodes.required.*|NodeDown": (
        "nodes that it needs are down, reserved, or in use by another partition"
    ),
    r"(QOS|Assoc|Max)\w+": "you or your group are at a quota; it starts when other jobs end",
    "Slots": "it waits for free slots",
}


def never_starts(reason: str) -> str:
    return _lookup(_NEVER, reason)


def is_launch_failure(reason: str) -> bool:
    """Return whether Slurm holds the job because a node could not start it. Its versions spell that in several ways."""
    return re.match(r"launch[ _]failed", reason, re.IGNORECASE) is not None


def explain(reason: str) -> str:
    never = never_starts(reason)
    return f"can never start: {never}" if never else _lookup(_WAITING, reason)


def _lookup(table: dict[str, str], reason: str) -> str:
    return next((words for pattern, words in table.items() if re.fullmatch(pattern, reason)), "") if reason else ""
