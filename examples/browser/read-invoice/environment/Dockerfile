FROM debian:12-slim
RUN command -v chromium || (apt-get update && apt-get install -y --no-install-recommends chromium && rm -rf /var/lib/apt/lists)
WORKDIR /workspace
COPY invoice.html .
