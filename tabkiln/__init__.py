"""Cross-validated, tuned MLPs for tables."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Client", "File", "TabkilnError"]

if TYPE_CHECKING:
    from tabkiln.client import Client, File
    from tabkiln.errors import TabkilnError
else:

    def __getattr__(name: str) -> object:
        """The client is imported on first use, so that the server and --help do without it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("tabkiln.client"), name)
