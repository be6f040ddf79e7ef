"""Tables, and Python references in messages, as the command line prints them."""

import click
import pytest

from mlpalg.cli.main import main
from mlpalg.cli.references import translate_references
from mlpalg.cli.terminal import print_table


def test_table_aligns_wide_and_escaped_characters(capsys):
    print_table([["日本", 1], ["a\tb", 100]], ["Name", "N"], "<>")
    assert capsys.readouterr().out.splitlines() == ["Name    N", "日本    1", "a\\tb  100"]


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("`label=`", "--label"),
        ('`label="sale price"`', "--label 'sale price'"),
        ('`convert(head="sigmoid")`', "'mlpalg convert --head sigmoid'"),
        (
            '`load(layers=["a", "b"], activations=["leaky_relu(0.01)", "linear"])`',
            "mlpalg convert IN --layers a,b --activations 'leaky_relu(0.01),linear' -o OUT",
        ),
    ],
)
def test_reference_is_translated_to_shell_syntax(reference, expected):
    assert translate_references(reference, click.Context(main)) == expected


def test_a_mistyped_command_gets_a_suggestion(cli):
    assert "'accuracy'" in cli("acuracy", code=2).stderr
