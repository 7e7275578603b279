"""`ctl init`: a workspace whose first spec runs."""

import os

from controller.model.config import TEMPLATE
from controller.protocol import files

_HELLO = """\
# ctl apply specs/ --wait   runs this; ctl logs hello   shows what it printed.
apiVersion: ctl/v1
kind: Job
metadata:
  name: hello
spec:
  command: [echo, "Hello from attempt ${{ attempt }} of ${{ job.name }}, lr ${{ params.lr }}"]
  params: {lr: 1e-4}
  resources: {time: 5m}
  # slurm: {partition: NAME, account: NAME}
"""


def initialise(folder: str) -> dict[str, bool]:
    """Make a workspace, and return each file with whether it was made. None that exists is touched."""
    wanted = {"state/config.yaml": TEMPLATE, "state/.gitignore": "*\n!.gitignore\n!config.yaml\n"}
    if not files.names(os.path.join(folder, "specs")):
        wanted["specs/hello.yaml"] = _HELLO
    made = {}
    for name, content in wanted.items():
        path = os.path.normpath(os.path.join(folder, name))
        made[path] = not os.path.lexists(path)
        if made[path]:
            files.write(path, content)
    return made
