"""The blocks of a Job's spec that say what runs."""

from controller.model.spec import kinds as k
from controller.model.spec.fields import Block, Field, Stage


class Python(Block):
    callable = Field(
        k.matching("[\\w.]+:[\\w.]+", "must look like package.module:name"),
        "`package.module:name`: a function, or a submitit-style class with `__call__` and `checkpoint()`.",
    )
    submission = Field(
        k.TEXT,
        "Instead of `callable`: a file with a pickled submitit submission. `ctl submitit` writes these.",
        filled_at=Stage.TASK,
    )
    folder = Field(k.TEXT, "With `submission`: submitit's folder, which may hold `%j`.", filled_at=Stage.TASK)
    resume = Field(
        k.matching("[\\w.]+", "must look like args.resume"),
        "With `submission`: the attribute that is given the newest checkpoint at each start.",
    )
    parser = Field(
        k.matching("[\\w.]+:[\\w.]+", "must look like package.module:name"),
        "`package.module:name`: an `argparse` parser, or a function that returns one. Its defaults lie under `args`, "
        "and all go as one namespace.",
    )
    args = Field(
        k.map_of(k.TEXT, k.DATA),
        "Keyword arguments for the function, or for the class's constructor.",
        filled_at=Stage.TASK,
    )
    namespace = Field(k.FLAG, "Pass the args as one `argparse.Namespace`.")
    executable = Field(
        k.TEXT, "The Python to use. Default: `python`, as found after `setup`.", default="python", filled_at=Stage.TASK
    )


class Code(Block):
    git = Field(k.TEXT, "A folder in the git tree to take, from the project root. Default: `.`.", default=".")
    ref = Field(k.TEXT, "A branch, tag or commit. Default: what is checked out.")
    sub_path = Field(k.TEXT, "Take only this folder, and make it the project root.", default=".")
    include = Field(k.one_or_more(k.TEXT), "Globs of extra files to take, which git need not know.")
    untracked = Field(k.FLAG, "Also take the new files that git does not ignore, if they are under 1 MB each.")
    uncommitted = Field(
        k.one_of("include", "ignore", "refuse"),
        "What to do with changes to tracked files. Default: `include`, or `ignore` with a `ref`.",
    )


class Container(Block):
    image = Field(k.TEXT, "The image. For Pyxis it needs bash, and `python3` at 3.9 or later.")
    mounts = Field(
        k.one_or_more(k.TEXT), "`PATH` or `HOST:INSIDE[:FLAGS]`. The run folder and the code are always mounted."
    )
    runtime = Field(k.one_of("pyxis", "apptainer"), "Default: `apptainer` for a `.sif` image, else `pyxis`.")

    @property
    def effective_runtime(self) -> str:
        return self.runtime or ("apptainer" if self.image.endswith(".sif") else "pyxis")
