# A whole fleet on one host, for trying it out. Temporal's development server has no authentication,
# so every port is published on loopback only. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to
# any new pair first: the store takes them as its own.
name: reprise

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose an access key}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret key}

services:
  temporal:
    image: temporalio/temporal:latest
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --db-filename=/home/temporal/temporal.db
      - --dynamic-config-value=matching.enableFairness=true
    volumes: [temporal:/home/temporal]
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 5s
    restart: unless-stopped

  store:
    image: chrislusf/seaweedfs:latest
    command: [server, -dir=/data, -ip=store, -ip.bind=0.0.0.0, -s3, -master.telemetry=false, -master.volumeSizeLimitMB=1024, -volume.max=0]
    environment: *credentials
    volumes: [store:/data]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
    restart: unless-stopped

  bucket:
    image: chrislusf/seaweedfs:latest
    entrypoint: [sh, -c, "echo s3.bucket.create -name evals | weed shell -master=store:9333"]
    depends_on:
      store: {condition: service_healthy}

  worker:
    image: reprise
    build: {context: ../../bin, dockerfile: ../deploy/Dockerfile}
    # Sandboxes are made of namespaces, mounts and cgroups.
    privileged: true
    environment:
      <<: *credentials
      AWS_ENDPOINT_URL: http://store:8333
      AWS_REGION: us-east-1
      REPRISE_TEMPORAL: temporal:7233
      REPRISE_BACKEND: container
      REPRISE_METRICS_LISTEN: ":9464"
      REPRISE_DRAIN: 1m
    # An overlay cannot be written on a container's own overlay.
    volumes: [/var/cache/reprise]
    stop_grace_period: 3m
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9464/readyz')"]
    deploy: {replicas: 2}
    depends_on:
      temporal: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:latest
    volumes: [../prometheus:/etc/prometheus:ro]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

volumes:
  temporal:
  store:
