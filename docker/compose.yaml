# A Prefect server on PostgreSQL, and a handmill worker. See docs/docker.md.
name: handmill

services:
  database:
    image: postgres:17-bookworm
    user: postgres
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env, in letters and digits}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 12
    restart: unless-stopped

  # From handmill's image, so that server and worker have one version of Prefect.
  server:
    build: &build
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
    entrypoint: [prefect]
    command: [server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@database/prefect
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/handmill/ui
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      DO_NOT_TRACK: "1"
    ports:
      - 127.0.0.1:4200:4200 # The server has no login, so it stays on loopback.
    networks: [default, database]
    depends_on:
      database:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      start_period: 120s
    init: true
    restart: unless-stopped

  worker:
    build:
      <<: *build
      target: ${HANDMILL_IMAGE:-cpu}
    command: [serve, --api-url, "http://server:4200/api"]
    volumes:
      - data:/data
      - cache:/home/handmill/.cache
    depends_on:
      server:
        condition: service_healthy
    shm_size: 2gb # PyTorch's data loaders pass batches through shared memory.
    init: true
    restart: unless-stopped

networks:
  database:
    internal: true

volumes:
  database:
  data:
  cache:
