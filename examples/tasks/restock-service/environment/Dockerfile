FROM host
COPY stock.py /srv/
