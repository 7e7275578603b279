"""Running git. It never prompts, and credentials never reach a message."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from controller.model.errors import CtlError

# A hook sets these for its own repository. They would redirect a command that is meant for another.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
# These say where a push's objects wait until it is accepted, which only that repository must be told.
_QUARANTINE = ("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH")
_FETCH_SECONDS = 300


class GitError(CtlError):
    pass


class TreeEntry(NamedTuple):
    mode: str
    sha: str
    path: str


def hide_credentials(words: str) -> str:
    return re.sub(r"(\w://)[^/\s]*@", r"\1", re.sub(r"(https?://[^\s?']*)\?[^\s']*", r"\1", words))


class Repository:
    def __init__(self, path: str) -> None:
        self.path = path
        is_pushed_to = os.path.realpath(os.environ.get("GIT_QUARANTINE_PATH", "/")).startswith(f"{path}/objects/")
        dropped = _HOOK_VARIABLES if is_pushed_to else _HOOK_VARIABLES + _QUARANTINE
        self._env = {name: value for name, value in os.environ.items() if name not in dropped}
        self._env.update(
            GIT_TERMINAL_PROMPT="0", GIT_ASKPASS="true", SSH_ASKPASS_REQUIRE="never", GCM_INTERACTIVE="never"
        )
        self._env.update(GIT_OPTIONAL_LOCKS="0", GIT_LITERAL_PATHSPECS="1")

    def run(self, *arguments: str, **env: str) -> str:
        try:
            # With no terminal of its own, ssh cannot ask for a password either.
            done = subprocess.run(
                ["git", "-C", self.path, *arguments],
                env=self._env | env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
                timeout=_FETCH_SECONDS,
            )
        except FileNotFoundError:
            raise GitError("git is not installed") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git gave no answer in {_FETCH_SECONDS}s") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise GitError(hide_credentials(" ".join(said.split())) or "git failed")
        return os.fsdecode(done.stdout)

    def fetch(self, url: str, branch: str) -> None:
        """Fetch a branch.

        The address may hold credentials, so it goes neither into an argument nor into the repository.
        """
        count = int(self._env.get("GIT_CONFIG_COUNT", 0))
        remote = {f"GIT_CONFIG_KEY_{count}": "remote.origin.url", f"GIT_CONFIG_VALUE_{count}": url}
        fetch = ("fetch", "--quiet", "--no-write-fetch-head", "origin", f"+refs/heads/{branch}:refs/heads/{branch}")
        self.run("-c", "fetch.fsckObjects=true", *fetch, GIT_CONFIG_COUNT=str(count + 1), **remote)

    def commit(self, ref: str) -> str:
        try:
            return self.run("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
        except GitError:
            raise GitError(f"{self.path} has no commit {ref}") from None

    def own_file(self, name: str) -> str:
        """Return the path of a file in the folder that git keeps for this repository and all its work trees."""
        return os.path.normpath(os.path.join(self.path, self.run("rev-parse", "--git-common-dir").strip(), name))

    def paths(self, *arguments: str) -> list[str]:
        return list(filter(None, self.run(arguments[0], "-z", *arguments[1:]).split("\0")))

    def tree(self, commit: str) -> list[TreeEntry]:
        rows = (row.partition("\t") for row in self.paths("ls-tree", "-r", "--full-tree", commit))
        return [TreeEntry(head.split()[0], head.split()[2], path) for head, _, path in rows]

    def blobs(self, shas: Sequence[str]) -> Iterator[bytes]:
        argv, pipe = ["git", "-C", self.path, "cat-file", "--batch"], subprocess.PIPE
        with subprocess.Popen(argv, env=self._env, stdin=pipe, stdout=pipe) as git:
            assert git.stdin and git.stdout
            for sha in shas:
                git.stdin.write(f"{sha}\n".encode())
                git.stdin.flush()
                header = git.stdout.readline().split()
                if len(header) != 3:
                    raise GitError(f"{self.path} lacks the object {sha}")
                yield git.stdout.read(int(header[2]) + 1)[:-1]
