FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
 && rm -rf /var/lib/apt/lists/*
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 PATH=/opt/venv/bin:$PATH
WORKDIR /opt/harvest
COPY pyproject.toml uv.lock ./
RUN python3 -m venv /opt/uv \
 && /opt/uv/bin/pip install --no-cache-dir uv \
 && /opt/uv/bin/uv sync --frozen --no-dev --no-install-project
COPY . .
# Compile the replays now, into a cache that whoever owns results/ can use.
ENV XDG_CACHE_HOME=/opt/cache
RUN /opt/uv/bin/uv sync --frozen --no-dev \
 && harvest nginx evaluate examples/access.log.gz --conf examples/nginx.conf \
        --estimator replay --estimator ips >/dev/null \
 && harvest redis evaluate examples/cache.csv.gz --maxmemory 8mb --no-curve >/dev/null \
 && chmod -R a+rwX /opt/cache
WORKDIR /
ENTRYPOINT ["sh", "/opt/harvest/harness/entrypoint.sh"]
