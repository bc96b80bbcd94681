"""PostgreSQL, for any number of machines."""

from perdure.store.postgres.database import Postgres

__all__ = ["Postgres"]
