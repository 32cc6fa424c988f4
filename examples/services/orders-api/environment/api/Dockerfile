FROM host
COPY orders.py /srv/
CMD ["python3", "/srv/orders.py"]
