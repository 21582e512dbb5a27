from tests.models.drawn import one_thread  # noqa: F401
