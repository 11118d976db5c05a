"""The database, the file store and the broker. Callers own the transactions."""
