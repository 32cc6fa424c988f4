services:
  main:
    depends_on:
      orders:
        condition: service_healthy

  orders:
    build: ./api
    mem_limit: 128m
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/localhost/8080"]
      interval: 1s
      retries: 30
