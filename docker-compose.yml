# docker compose up                             reproduces Tables 2 and 3 into results/
# SUITES="table2 --quick" docker compose up     takes what `harvest run` takes
#
# The containers share one network namespace with nothing in it but loopback. Each server's
# supervisor exits when the harness hangs up, so the stack ends by itself.

x-build: &build
  context: .
  network: ${BUILD_NETWORK:-default}

x-service: &service
  pull_policy: build
  init: true
  network_mode: service:backends
  environment:
    HARVEST_LINGER: 5
  volumes:
    - ./results:/results
    - supervisors:/run/harvest

services:
  backends:
    <<: *service
    build: { <<: *build, dockerfile: backends/Dockerfile }
    network_mode: none

  nginx:
    <<: *service
    build: { <<: *build, dockerfile: nginx/Dockerfile }

  redis:
    <<: *service
    build: { <<: *build, dockerfile: redis/Dockerfile }

  harness:
    <<: *service
    build: { <<: *build, dockerfile: harness/Dockerfile }
    depends_on: [backends, nginx, redis]
    environment:
      SUITES: ${SUITES:-table2 table3}

volumes:
  supervisors:
