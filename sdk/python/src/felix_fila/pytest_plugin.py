"""The fixture `brokers`, which pytest finds once this package is installed."""

from collections.abc import Iterator

import pytest

from .testing import Brokers


@pytest.fixture
def brokers() -> Iterator[Brokers]:
    """A Felix and a Fila for this test alone, which clients and apps use by default."""
    with Brokers() as running:
        yield running
