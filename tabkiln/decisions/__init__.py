"""Contextual bandits: choosing actions, learning from their rewards, and judging from a log."""
