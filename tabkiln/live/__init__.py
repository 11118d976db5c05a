"""Stored models brought to life in one process: kept up to date, served, and taught."""
