"""Files as people save them."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.apply.entries import read as read_specs
from controller.manifests import reader
from controller.manifests.writer import to_json, to_yaml
from controller.model.definition import Origin
from controller.model.errors import Refused
from controller.protocol.values import text
from controller.sources import folder

CLEAN = """\
kind: Job
metadata:
  name: a
  labels: {who: Zoë}
spec:
  command: |
    echo é
    echo two
  resources:
    memory: 360G
    time: 1h30m
"""


def read(content):
    entries, problems = read_specs(
        [folder.SpecFile("x.yaml", content if isinstance(content, bytes) else content.encode(), Origin())]
    )
    return [entry.manifest[:4] for entry in entries], list(map(str, problems))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.replace("\n", "\r\n").encode(encoding) for encoding in ("utf-16", "utf-16-le", "utf-16-be")),
        f"---\n# nothing\n---\n{CLEAN}---\n",
        CLEAN.rstrip(),
        *(CLEAN.replace("360G", each) for each in ("360GB", "360 GiB", "360g", "368640M")),
        *(CLEAN.replace("1h30m", each) for each in ("90", "90m", "1.5h", "01:30:00", "0-01:30", "90 minutes")),
        CLEAN.replace("    time: 1h30m", "    <<: &shared {time: 1h30m, memory: 1G}"),
    ],
)
def test_the_same_as_a_clean_file(content):
    assert (
        read(content)
        == read(CLEAN)
        == (
            [
                (
                    "Job",
                    "a",
                    {"who": "Zoë"},
                    {"command": "echo é\necho two\n", "resources": {"memory": "360G", "time": "1h30m"}},
                )
            ],
            [],
        )
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("  name", "\tname"), "x.yaml:3: is indented with a tab"),
        (CLEAN.replace("Zoë", "\u201cZoe\u201d"), "x.yaml:4: metadata.labels.who: \u201cZoe\u201d is in curly quotes"),
        (CLEAN + "    time: 2h\n", 'x.yaml:12: spec.resources: "time" is given twice, here and on line 11'),
        (CLEAN.replace("    time", "    \xa0time"), "no-break space"),
        (CLEAN.replace("kind: ", "kind:\xa0"), "x.yaml:1: has a no-break space"),
        (f"```yaml\n{CLEAN}```", "x.yaml:1: is a fence from Markdown"),
        (CLEAN.encode("latin-1"), "x.yaml:4: is not UTF-8"),
        (CLEAN + "  checkpoint: {lead: 120}", '"120" could be seconds or minutes; write 120s or 120m'),
        (CLEAN + "  env: {A: ${{ user }}}", "a placeholder needs quotes"),
        (CLEAN + "  checkpoint: {path: *.pt}", "quote a value that starts with *"),
        (CLEAN + "  doneWhen: 'x\n", "x.yaml:12: a quote opens here"),
        (CLEAN + "  checkpoint:\n", "x.yaml:12: spec.checkpoint: is empty"),
        (CLEAN.replace("name: a", "name: My_Job"), "must be at most 63 of a-z"),
        (CLEAN + "---\n" + CLEAN, '"a" is also a Job in x.yaml:1'),
        ("lr: 0.1", "kind: is missing; it must be Job, Sweep, Template or Profile; if this file is not for ctl"),
    ],
)
def test_the_cause_is_named(content, words):
    assert words in "\n".join(read(content)[1])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            lambda: (
                "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(40))
            ),
            "more than 100,000 values",
        ),
        (lambda: f"a: &a {'x' * 1_000_000}\nb: [{'*a, ' * 100}]", "16 MB"),
        (lambda: "[" * 100_000, "nested more than 64"),
        (lambda: "- 1\n" * 100_001, "more than 100,000 values"),
        (lambda: "#" * (5 << 20), "larger than 4 MB"),
        (lambda: "a: &a [*a]", "no anchor &a"),
        (lambda: "a: 1\n" * 1000, "has more problems from here on"),
    ],
)
def test_limits(content, words):
    tracemalloc.start()
    problems = read(content())[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert words in problems[-1] and peak < 100 << 20


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ([b""] * 11, "more than 20,000 objects"),
        ([b"a\n---\n" * 5] * 2, "more than 20,000 objects"),
        (["a\n---\n".encode("utf-16") * 11], "more than 20,000 objects"),
        ([b"#" * (3 << 20)] * 2, "more than 5 MB in one apply"),
    ],
)
def test_limits_of_one_apply(tmp_path, monkeypatch, contents, words):
    monkeypatch.setattr(folder, "MOST_OBJECTS", 10)
    monkeypatch.setattr(folder, "MOST_IN_ALL", 5 << 20)
    for number, content in enumerate(contents):
        (tmp_path / f"{number}.yaml").write_bytes(content)
    with pytest.raises(Refused, match=words):
        folder.gather([str(tmp_path)], "")


def test_which_files_are_read(tmp_path):
    wanted = ["a.yaml", "b.YAML", "keep/old-1.yml", "sub/c.yml"]
    others = [
        "a.yaml~",
        ".#a.yaml",
        "#a.yaml#",
        ".a.yaml.swp",
        "a.yaml.bak",
        "._a.yaml",
        ".git/x.yaml",
        "hydra/x.yaml",
        "old-2.yml",
        "state/config.yaml",
    ]
    for name in wanted + others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    (tmp_path / ".ctlignore").write_text("# not ours\r\nhydra/\r\nold-*\r\n!keep/old-1.yml\r\n")
    assert folder.specs_in(str(tmp_path)) == [str(tmp_path / name) for name in wanted]


@given(st.from_regex(r"[-+]?[0-9][0-9._:eExo+-]{0,8}[0-9]|yes|no|on|off|True|FALSE|\.inf|\.nan", fullmatch=True))
def test_a_scalar_keeps_its_text(typed):
    (document,), _ = reader.read("x", f"a: {typed}".encode())
    assert text(document.data["a"]) == typed


words = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12)
scalars = (
    words
    | st.integers(-(10**9), 10**9)
    | st.booleans()
    | st.none()
    | st.sampled_from(["1e-4", "3.10", "0.5", "-0"]).map(reader.scalar)
)
data = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.from_regex(r"[a-z]{1,4}", fullmatch=True), inner, max_size=3)
    ),
)


@given(data)
def test_what_is_written_reads_back(value):
    for write in (to_yaml, to_json):
        (document,), problems = reader.read("x", write({"a": value}).encode())
        assert (document.data, problems) == ({"a": value}, [])


@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 6),
    st.binary(max_size=4) | st.sampled_from([b"[", b"{}", b"&a", b"*a", b"<<: ", b"? ", b"- ", b"!!set ", b"null"]),
)
def test_no_damage_makes_the_reader_raise(at, length, garbage):
    content = CLEAN.encode()
    entries, problems = read(content[:at] + garbage + content[at + length :])
    assert entries or problems
