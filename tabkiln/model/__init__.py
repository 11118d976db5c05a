"""The stacked network, prediction, and the stored format."""
