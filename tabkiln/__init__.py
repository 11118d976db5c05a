"""Cross-validated, tuned MLPs for tables."""
