FROM host
WORKDIR /desk
COPY orders.json .
