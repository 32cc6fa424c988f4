FROM host
WORKDIR /workspace
COPY history.sh /tmp/
RUN bash /tmp/history.sh && rm /tmp/history.sh
