FROM debian:bookworm-slim AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends gcc libc6-dev make \
 && rm -rf /var/lib/apt/lists/*
COPY redis/module /src
RUN mkdir /built && make -C /src OUT=/built

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends redis-server python3 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /built /opt/harvest/redis
COPY harness/harvest/lab/runtime/supervisor.py /opt/harvest/
CMD ["python3", "/opt/harvest/supervisor.py", "/run/harvest/redis.sock"]
