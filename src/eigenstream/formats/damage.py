"""The refusal of a file that cannot be opened for damage. `reading` refuses damaged rows."""

from collections.abc import Iterator
from contextlib import contextmanager

from eigenstream.errors import InputError


def damaged(name: str, cause: object) -> InputError:
    return InputError(
        f"{name} is damaged or cut short ({str(cause).strip()}). Copy or write it again."
    )


@contextmanager
def refusing_damage(name: str, *signs: type[Exception]) -> Iterator[None]:
    """Take the exceptions `signs`, which a library raises within, to mean damage."""
    try:
        yield
    except (InputError, ConnectionError, PermissionError):
        raise
    except signs as error:
        raise damaged(name, error) from error
