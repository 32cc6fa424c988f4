FROM host
WORKDIR /workspace
COPY orders.csv .
