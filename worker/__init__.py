"""Celery workers, which run the jobs that the database holds."""
