FROM host
COPY test.sh check.py /tests/
