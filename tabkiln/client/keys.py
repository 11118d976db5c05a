from tabkiln.client.connection import Connection, path
from tabkiln.client.errors import UnavailableError
from tabkiln.resources import Key, NewKey, Scope


class Keys:
    """API keys. Managing them needs one with the scope `admin`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def create(self, name: str, scope: Scope) -> NewKey:
        """Its `key` is the secret, which the server shows only once."""
        spec = {"name": name, "scope": scope}
        made = self._connection.call(NewKey, "POST", path("keys"), json=spec)
        if made.key is None:
            raise UnavailableError(
                f"The key {made.id} was made, but the reply with its secret was lost. "
                "Revoke it, and make another."
            )
        return made

    def revoke(self, key_id: str) -> None:
        self._connection.send("DELETE", path("keys", key_id))

    def list(self) -> list[Key]:
        return self._connection.items(Key, path("keys"))
