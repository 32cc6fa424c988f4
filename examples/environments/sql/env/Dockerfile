FROM host
WORKDIR /data
COPY shop.sql .
RUN python3 -c "import sqlite3; sqlite3.connect('shop.db').executescript(open('shop.sql').read())" && rm shop.sql
