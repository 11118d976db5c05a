"""Reading files, deciding column types, and turning cells into numbers."""
