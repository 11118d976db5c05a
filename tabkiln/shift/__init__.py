"""Distribution shift: how new rows differ from the training rows, and what to do about it."""
