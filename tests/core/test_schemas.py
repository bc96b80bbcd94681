import pytest

from perdure.core.output import InvalidOutput, parse_output
from perdure.core.schemas import Inapplicable, problems_with

BACKTRACKS = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "pattern": "^(a|aa)+$",
    "items": {"$ref": "#"},
}
STUMBLES = "a" * 100 + "!"


def test_a_pattern_is_checked_and_the_problem_has_its_place():
    assert problems_with(["aaa", 7], BACKTRACKS) == []
    assert problems_with(["aa", "b"], BACKTRACKS) == ["$[1]: 'b' does not match '^(a|aa)+$'"]


def test_a_pattern_that_backtracks_for_ever_is_given_up():
    with pytest.raises(InvalidOutput, match="pattern that takes too long"):
        parse_output(f'["{STUMBLES}"]', BACKTRACKS)


@pytest.mark.parametrize(
    "schema", [{"$ref": "#/nowhere"}, {"$ref": "#"}, {"pattern": "("}, {"pattern": "a{999999999}"}]
)
def test_a_broken_schema_says_nothing_about_a_value(schema):
    with pytest.raises(Inapplicable):
        problems_with("text", schema)
