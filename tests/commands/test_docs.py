"""The docs are true of the code."""

import json
import re

import jsonschema
import pytest

from controller.manifests import reader
from controller.manifests.reference import json_schema
from controller.protocol.values import typed
from tests.references import PAGES
from tests.support import EXAMPLES, REPOSITORY

MARKDOWN = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def specs_in(page):
    """A block that starts with `spec:` is part of a Job."""
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)):
        has_program = re.search(r"^  (command|python):", block, re.M)
        filler = "" if has_program else "\n  command: 'true \"$@\"'\n"
        yield f"kind: Job\nmetadata: {{name: part-{number}}}\n{block}{filler}" if block.startswith("spec:") else block


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_references_are_fresh(path):
    assert path.read_text() == PAGES[path](), "run make docs"


@pytest.mark.parametrize(
    "page", [page for page in MARKDOWN if "```yaml" in page.read_text()], ids=lambda page: page.name
)
def test_every_spec_in_a_page_is_valid(local, page):
    assert "is valid" in local.ctl("validate", "-", stdin="---\n".join(specs_in(page))).stdout


def test_every_example_is_valid_and_the_schema_accepts_it(local):
    for folder in (EXAMPLES, REPOSITORY / "specs"):
        local.ctl("validate", folder)
    assert json.loads(local.ctl("schema").stdout) == json_schema()
    validator = jsonschema.Draft7Validator(json_schema())
    texts = [path.read_text() for path in EXAMPLES.rglob("*.yaml")] + [
        spec for page in MARKDOWN for spec in specs_in(page)
    ]
    for document in (document for each in texts for document in reader.read("", each.encode())[0]):
        validator.validate(typed(document.data))
    assert not validator.is_valid({"kind": "Job", "metadata": {"name": "a"}, "spec": {"comand": "x"}})


def test_links_lead_somewhere():
    for page in MARKDOWN:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_explain(local):
    assert "resumeArgs" in local.ctl("explain", "job.spec.checkpoint").stdout
    assert "did you mean checkpoint?" in local.ctl("explain", "sweep.template.chekpoint", code=1).stderr
