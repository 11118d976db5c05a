"""From a table and a spec to a model and a report."""
