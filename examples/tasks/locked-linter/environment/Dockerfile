FROM host
WORKDIR /workspace
COPY lint.py service.ini ./
