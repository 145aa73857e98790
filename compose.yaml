# A fleet on one machine, to try things on.
#
#   docker compose up -d --scale worker=4     then open http://127.0.0.1:8642/?token=redmr-dev-token
#   docker compose run --rm example           runs the word count and prints it
#
# Ports are published on loopback only. Set the three secrets before you publish them more widely.
name: redmr

x-secrets:
  - &s3-user ${REDMR_S3_USER:-redmr-dev-user}
  - &s3-password ${REDMR_S3_PASSWORD:-redmr-dev-s3-password}

x-redmr: &redmr
  build: {context: ., dockerfile: workers/Dockerfile}
  init: true
  environment:
    REDMR_REDIS_URL: redis://:${REDMR_REDIS_PASSWORD:-redmr-dev-redis-password}@redis:6379
    REDMR_UI_TOKEN: ${REDMR_UI_TOKEN:-redmr-dev-token}
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: *s3-user
    AWS_SECRET_ACCESS_KEY: *s3-password
    AWS_EC2_METADATA_DISABLED: "true"
  depends_on:
    redis: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}

services:
  redis:
    image: ${REDMR_REDIS_IMAGE:-redis:7.4-alpine}
    # The password goes in on stdin, so that it is in no process's arguments.
    command:
      - sh
      - -c
      - |
        exec redis-server - --appendonly yes <<END
        requirepass "$$REDISCLI_AUTH"
        END
    user: redis
    environment:
      REDISCLI_AUTH: ${REDMR_REDIS_PASSWORD:-redmr-dev-redis-password}
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck: {test: [CMD-SHELL, redis-cli ping | grep -q PONG], interval: 2s, retries: 30}

  # A maintained fork, since MinIO's own images are withdrawn. Another image needs `minio` and `curl`.
  s3:
    image: ${REDMR_S3_IMAGE:-pgsty/minio:RELEASE.2026-08-04T00-00-00Z}
    entrypoint: [minio, server, objects]
    healthcheck: {test: [CMD, curl, -fs, "http://127.0.0.1:9000/minio/health/cluster"], interval: 2s, retries: 30}
    working_dir: /data
    environment:
      MINIO_ROOT_USER: *s3-user
      MINIO_ROOT_PASSWORD: *s3-password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["s3:/data"]
    restart: unless-stopped

  bucket:
    <<: *redmr
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('redmr', exist_ok=True)"]
    depends_on:
      s3: {condition: service_healthy}

  worker:
    <<: *redmr
    command: [redmr, worker, --drain, 45s]
    deploy: {replicas: 2}
    stop_grace_period: 1m
    restart: unless-stopped

  ui:
    <<: *redmr
    command: [redmr, ui, --host, 0.0.0.0]
    ports: ["127.0.0.1:8642:8642"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8642/health')"]
      interval: 5s
      retries: 10

  # Its input is a local path, which the workers can see because they have the same image.
  example:
    <<: *redmr
    profiles: [example]
    command:
      - sh
      - -c
      - redmr run jobs/wordcount/job.yaml --output s3://redmr/wordcount --overwrite && redmr cat s3://redmr/wordcount
    depends_on:
      worker: {condition: service_started}

volumes:
  redis:
  s3:
