import re
import shlex
import subprocess
import sys

import pytest

from rcjax.cli import main, make_parser, parse

_, COMMANDS = make_parser()


def examples(capsys, *command):
    """The lines that end the help, as a user would paste them."""
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--help"])
    _, lines = re.split(r"\nexamples?:\s", capsys.readouterr().out)
    pasted = [shlex.split(line, comments=True) for line in lines.splitlines()]
    assert all(words[0] == "rcjax" for words in pasted)
    return [words[1:] for words in pasted]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_examples_that_parse_even_in_a_narrow_terminal(
    command, capsys, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "40")
    assert {parse(words).command for words in examples(capsys, command)} == {command}


def test_the_first_help_shows_the_usual_way(capsys):
    commands = [parse(words).command for words in examples(capsys)]
    assert commands == ["import", "audit", "repair", "export"]


def test_the_examples_of_training_name_real_variants_and_keys(capsys):
    for words in examples(capsys, "train"):
        assert main([*words, "--check"]) == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_and_argument_is_explained(command):
    assert COMMANDS[command].description
    assert [action.dest for action in COMMANDS[command]._actions if not action.help] == []


def test_help_does_not_import_jax():
    code = (
        "import sys, rcjax.cli; rcjax.cli.make_parser()[0].format_help(); "
        "print('jax' in sys.modules or 'numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
