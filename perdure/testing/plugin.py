"""The pytest plugin."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from perdure.testing.model import ScriptedModel


@pytest.fixture
def model() -> Iterator["ScriptedModel"]:
    from perdure.testing.model import ScriptedModel

    with ScriptedModel() as model:
        yield model
