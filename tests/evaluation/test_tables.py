import pytest

from sb3_visgen.evaluation.tables import with_interval


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((-1e-9, (-0.004, 0.004)), "0.00 [0.00, 0.00]"),
        ((-0.01, (-0.5, -0.001)), "-0.01 [-0.50, 0.00]"),
        ((-0.001, (-0.1, 0.1), True), "0% [-10%, 10%]"),
    ],
)
def test_what_rounds_to_zero_has_no_sign(arguments, text):
    assert with_interval(*arguments) == text
