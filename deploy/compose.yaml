# One gateway, a Redis Cluster of three primaries, and MySQL, on one machine.
# Put rtagate.toml in ./config, readable by user 10001, and the variables below in .env.
x-redis: &redis
  image: redis:7.0
  restart: unless-stopped
  command: >-
    redis-server --cluster-enabled yes --cluster-require-full-coverage no
    --appendonly yes --maxmemory-policy noeviction

services:
  rtagate:
    build: { context: .., dockerfile: deploy/Dockerfile }
    restart: unless-stopped
    stop_grace_period: 15s
    read_only: true
    cap_drop: [ALL]
    ulimits: { nofile: 131072 }
    ports: ["8080:8080", "127.0.0.1:8081:8081"]
    environment:
      RTAGATE_REDIS: redis://redis-1:6379
      RTAGATE_DATABASE: mysql://rtagate:${MYSQL_PASSWORD:?letters and digits}@mysql/rtagate
      RTAGATE_ADMIN_TOKEN: ${RTAGATE_ADMIN_TOKEN:?16 characters or more}
      RTAGATE_APP_TOKEN: ${RTAGATE_APP_TOKEN:?16 characters or more}
    volumes: ["./config:/etc/rtagate:ro", "rtagate:/var/lib/rtagate"]
    depends_on:
      cluster: { condition: service_completed_successfully }
      mysql: { condition: service_healthy }

  # A cluster remembers its nodes by address, so theirs are fixed.
  redis-1:
    <<: *redis
    volumes: ["redis-1:/data"]
    networks: { default: { ipv4_address: 172.28.81.201 } }
  redis-2:
    <<: *redis
    volumes: ["redis-2:/data"]
    networks: { default: { ipv4_address: 172.28.81.202 } }
  redis-3:
    <<: *redis
    volumes: ["redis-3:/data"]
    networks: { default: { ipv4_address: 172.28.81.203 } }

  cluster:
    image: redis:7.0
    depends_on: [redis-1, redis-2, redis-3]
    command:
      - sh
      - -c
      - |
        until redis-cli -h redis-1 cluster info | grep -q cluster_slots_ok:16384; do
          redis-cli --cluster create 172.28.81.201:6379 172.28.81.202:6379 172.28.81.203:6379 --cluster-yes
          sleep 2
        done

  mysql:
    image: mysql:8.4
    restart: unless-stopped
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_DATABASE: rtagate
      MYSQL_USER: rtagate
      MYSQL_PASSWORD: ${MYSQL_PASSWORD:?letters and digits}
    volumes: ["mysql:/var/lib/mysql"]
    healthcheck:
      test: [CMD, mysqladmin, ping, -h, 127.0.0.1]
      interval: 2s
      retries: 60

networks:
  default:
    ipam: { config: [{ subnet: 172.28.81.0/24 }] }

volumes: { rtagate: {}, redis-1: {}, redis-2: {}, redis-3: {}, mysql: {} }
