# A worker's image. Build the two programs into bin/, and then, from the top folder:
#   docker build -f deploy/Dockerfile -t reprise bin
FROM debian:12-slim
# Python is for the default sandbox image, and e2fsprogs for Firecracker's disks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates e2fsprogs python3 \
    && rm -rf /var/lib/apt/lists/*
COPY reprise reprise-guest /usr/local/bin/
# Firecracker, its jailer and a guest kernel are mounted at /opt/reprise.
ENV PATH=/opt/reprise/bin:$PATH REPRISE_CACHE=/var/cache/reprise REPRISE_LOG_FORMAT=json
ENTRYPOINT ["reprise"]
CMD ["worker"]
