FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends nginx libnginx-mod-http-lua lua-cjson python3 wrk \
 && rm -rf /var/lib/apt/lists/*
COPY nginx/lua /opt/harvest/nginx/lua
COPY harness/harvest/lab/runtime/supervisor.py /opt/harvest/
CMD ["python3", "/opt/harvest/supervisor.py", "/run/harvest/nginx.sock"]
