FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3 python3-gunicorn \
 && rm -rf /var/lib/apt/lists/*
COPY backends /opt/harvest/backends
COPY harness/harvest/lab/runtime/supervisor.py /opt/harvest/
CMD ["python3", "/opt/harvest/supervisor.py", "/run/harvest/backends.sock"]
