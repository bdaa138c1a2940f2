"""Compare the settings of two runs."""

import re
from pprint import pformat
from typing import Any


def stable_repr(value: Any) -> str:
    """Text that is equal for equal settings, in any process. Settings may hold functions."""
    return re.sub(" at 0x[0-9a-f]+", "", pformat(value))
