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
    AWS_ENDPOINT_URL: http://s3:8333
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

  # SeaweedFS. For a MinIO fork, set all three REDMR_S3_ variables that follow, and have it listen on 8333.
  s3:
    image: ${REDMR_S3_IMAGE:-chrislusf/seaweedfs:4.18}
    entrypoint: ${REDMR_S3_COMMAND:-weed server -dir=. -ip=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -volume.max=0 -master.volumeSizeLimitMB=1024}
    healthcheck:
      test: [CMD-SHELL, "${REDMR_S3_HEALTH:-wget -q -O /dev/null http://127.0.0.1:8333/healthz}"]
      interval: 2s
      retries: 30
    working_dir: /data
    environment:
      AWS_ACCESS_KEY_ID: *s3-user
      AWS_SECRET_ACCESS_KEY: *s3-password
      MINIO_ROOT_USER: *s3-user
      MINIO_ROOT_PASSWORD: *s3-password
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    restart: unless-stopped

  bucket:
    <<: *redmr
    command:
      - python
      - -c
      - |
        import s3fs
        s3 = s3fs.S3FileSystem(config_kwargs={"retries": {"mode": "standard", "max_attempts": 12}})
        s3.makedirs("redmr", exist_ok=True)
        s3.pipe_file("redmr/probe", b"ready?")  # the server answers some seconds before it can store anything
        s3.rm_file("redmr/probe")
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
