"""Which of the applying shell's variables a run inherits. These are pure functions."""

import re
from collections.abc import Mapping

# What describes the job, step, rank or git hook that ctl itself is run from.
_ENCLOSING = re.compile(
    r"(SLURMD|PMI|PET|TORCHELASTIC|OMPI_COMM|CTL(?!_(STATE|RUNNER_PYTHON)$))_.*|PMIX_(?!MCA_).*"
    r"|GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|COMMON_DIR|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|QUARANTINE_PATH"
    r"|PUSH_.*|PROTOCOL|EXEC_PATH|CONFIG_PARAMETERS)"
    r"|SUBMITIT_(?!LOG_LEVEL).*|SLURM_(JWT|JOB_?ID|ARRAY_.*|STEP.*)"
    r"|(LOCAL_|NODE_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|_|PWD|OLDPWD|SHLVL"
)
# Inside a job, Slurm has set nearly every variable of its own. These are the ones that a person or a site sets.
_SETTINGS = re.compile(r"SLURM_(CONF(_SERVER)?|MPI_TYPE|TIME_FORMAT|HINT|EXIT_\w+|UNBUFFEREDIO|EXACT|OVERLAP|PMIX_\w+)")
_SET_BY_A_JOB = re.compile(r"SLURM_.*|SRUN_DEBUG|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK")
# These would take from ctl what it must decide itself: see the flags that it owns.
_OWNED = re.compile(
    r"SLURM_(CLUSTERS|LABELIO|STD(IN|OUT|ERR)MODE)"
    r"|SBATCH_(CLUSTERS|ARRAY_INX|JOB_NAME|OUTPUT|ERROR|OPEN_MODE|WAIT|EXPORT|SIGNAL|(NO_)?REQUEUE)"
)


def job_environment(environ: Mapping[str, str]) -> dict[str, str]:
    is_in_job = "SLURM_JOB_ID" in environ

    def is_dropped(name: str) -> bool:
        describes_job = is_in_job and _SET_BY_A_JOB.fullmatch(name) and not _SETTINGS.fullmatch(name)
        return bool(describes_job or _ENCLOSING.fullmatch(name) or _OWNED.fullmatch(name))

    return {name: value for name, value in environ.items() if not is_dropped(name)}


def dropped_settings(environ: Mapping[str, str]) -> list[str]:
    """Return the variables that someone set on purpose, and that a run still cannot have."""
    return sorted(filter(_OWNED.fullmatch, environ))
