FROM host
WORKDIR /workspace
COPY intervals.py .
