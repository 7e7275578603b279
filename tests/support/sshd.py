"""A real sshd on loopback, whose logins land in a project's environment."""

import getpass
import shlex
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import until


class Sshd:
    def __init__(self, folder, project, shell="/bin/bash"):
        self.folder = folder = Path(folder)
        folder.mkdir(parents=True)
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        # A login reads these, as it would a user's own.
        wanted = {
            name: value
            for name, value in project.env.items()
            if name.startswith(("PATH", "PYTHONPATH", "SLURM", "CTL"))
        }
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in wanted.items())
        (folder / ".bash_profile").write_text(f"echo Welcome; echo Mind the quota >&2\n{exports}")
        settings = "".join(f"setenv {name} {shlex.quote(value)}\n" for name, value in wanted.items())
        (folder / ".login").write_text(f"echo -n Welcome\n{settings}")
        # sshd takes the shell and the home folder from the account, which a test must not change.
        (folder / "login").write_text(
            f'export HOME={folder} SHELL={shell}; cd; exec {shell} -c "$SSH_ORIGINAL_COMMAND"\n'
        )
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._listener.close()
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            f"StrictModes no\nPidFile none\nUsePAM yes\nForceCommand /bin/sh {folder}/login\n"
        )
        Path("/run/sshd").mkdir(exist_ok=True)
        self._server = subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", folder / "sshd_config", "-E", folder / "log"])
        until(lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text(), 30)
        self.ctl = str(Path(sys.executable).parent / "ctl")

    def client_config(self, name):
        return (
            f"Host {name}\n HostName 127.0.0.1\n Port {self.port}\n User {getpass.getuser()}\n"
            f" IdentityFile {self.folder}/user\n UserKnownHostsFile {self.folder}/known\n StrictHostKeyChecking "
            f"no\n LogLevel ERROR\n"
        )

    @property
    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")

    def close(self):
        self._server.terminate()
        self._server.wait()
