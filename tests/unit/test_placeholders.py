"""A value is always data."""

import json
import os
import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.node.launch.command import file_content
from controller.node.launch.output import Redactor
from controller.protocol import shell
from controller.protocol.values import AS_TYPED, fill, fill_data

PIECES = [
    "'",
    '"',
    "`echo x`",
    "$(echo x)",
    "$HOME",
    "\\",
    "\n",
    " ",
    "*",
    "${{ v }}",
    "é",
    ";",
    "#",
    "a",
    "{a,b}",
    "|",
    "EOF",
]
nasty = st.lists(st.sampled_from(PIECES), max_size=6).map(lambda pieces: f"<{''.join(pieces)}>")
SCRIPTS = [
    "printf %s ${{ v }}",
    'printf %s "${{ v }}"',
    "printf %s '${{ v }}'",
    "printf %s $'${{ v }}'",
    'printf %s "$(printf %s ${{ v }})"',
    'printf %s "`printf %s ${{ v }}`"',
    "# it's ${{ v }}\nprintf %s ${{v}} # \"",
    'printf %s "$(cat <<EOF\n${{ v }}\nEOF\n)"',
    "cat <<'EOF' >/dev/null\nit's\nEOF\nprintf %s ${{ v }}",
    'x=$(( (1 + 2) << 1 )); printf %s "$(cat <<<${{ v }})"',
    "bash -c 'printf %s ${{ v }}'",
    "env bash -ec \"printf %s '${{ v }}'\"",
    'eval "printf %s ${{ v }}"',
]


@pytest.mark.parametrize("script", SCRIPTS)
@settings(max_examples=15)
@given(value=nasty)
def test_in_a_script_whatever_the_quotes(script, value):
    bound, variables = shell.bind(script, {"v": value})
    assert (
        subprocess.run([*shell.BASH, bound], env=os.environ | variables, capture_output=True, text=True).stdout == value
    )


def test_where_bash_cannot_take_data_it_is_refused():
    assert shell.bind("echo $(( ${{ v }} * 2 ))", {"v": 21})[1] == {"CTL_VALUE_v": "21"}
    with pytest.raises(shell.Unbindable, match="not a whole number"):
        shell.bind("echo $(( ${{ v }} * 2 ))", {"v": "a[$(reboot)]"})
    with pytest.raises(shell.Unbindable, match="here-document"):
        shell.bind("cat <<'END'\n${{ v }}\nEND", {"v": 1})


@given(nasty)
def test_a_value_is_not_filled_again_and_other_syntaxes_pass(value):
    assert fill("$V ${oc.env:X} {0..9} ${{ v }}", {"v": value}) == "$V ${oc.env:X} {0..9} " + value


def test_one_placeholder_keeps_its_type_and_several_their_text():
    values = {"lr": {AS_TYPED: "1e-5"}, "off": False}
    assert fill_data(["${{ lr }}", "${{ off }}", "${{ lr }}/${{ off }}"], values) == [0.00001, False, "1e-5/false"]


def test_files_read_back_in_both_formats():
    data = {"a": {"lr": 1e-05, "none": None, "list": [1, {"b": "no"}, []], "é": "x: #y\n"}}
    assert yaml.safe_load(file_content("c.yaml", data, {})) == json.loads(file_content("c.json", data, {})) == data


@given(st.integers(0, 30))
def test_a_secret_is_masked_wherever_the_output_is_cut(cut):
    output, redactor = b"token s3cret-s3cret, and s3c", Redactor(["s3cret"])
    assert (
        b"".join(redactor.feed(chunk) for chunk in (*filter(None, (output[:cut], output[cut:])), b""))
        == b"token ***-***, and s3c"
    )
