FROM host
WORKDIR /workspace
COPY schema.sql .
