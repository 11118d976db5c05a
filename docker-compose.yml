# TABKILN_API_KEY=$(openssl rand -hex 32) docker compose up --build --scale worker=3

x-tabkiln: &tabkiln
  build: .
  init: true
  environment:
    TABKILN_API_KEY: ${TABKILN_API_KEY:?set it to a long random secret}
    TABKILN_DATABASE_URL: postgresql://tabkiln:${POSTGRES_PASSWORD:-tabkiln}@postgres:5432/tabkiln
    TABKILN_BROKER_URL: redis://redis:6379/0
    TABKILN_STORE_URL: file:///data/store
  volumes:
    - data:/data

x-after-migration: &after-migration
  restart: unless-stopped
  stop_grace_period: 15s
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tabkiln
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-tabkiln}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, tabkiln]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # Nothing is saved: a message only wakes a worker, and the API sends a lost one again.
    command: [redis-server, --port, "6379", --save, ""]
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 2s
      retries: 30

  migrate:
    <<: *tabkiln
    command: [tabkiln, migrate]
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: [*tabkiln, *after-migration]
    command: [tabkiln, serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
    ports:
      - "${TABKILN_PORT:-8000}:8000"
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz", timeout=5)
      interval: 10s
      start_period: 60s

  worker:
    <<: [*tabkiln, *after-migration]
    command: [tabkiln, worker]
    healthcheck:
      test: [CMD, tabkiln, check]
      interval: 30s

volumes:
  data:
  postgres:
