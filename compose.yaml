# PostgreSQL, Kafka and the relay, for trying Postroom on one machine:
#   docker compose up --build
#   export POSTROOM_DATABASE_URL=postgres://postgres:postroom@localhost:5432/postgres POSTROOM_BROKERS=localhost:9092
# CI does not run this file or the Dockerfile.
name: postroom

x-postroom: &postroom
  build: .
  environment:
    POSTROOM_DATABASE_URL: postgres://postgres:postroom@postgres/postgres
    POSTROOM_BROKERS: kafka:19092

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_PASSWORD: postroom
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 2s
      retries: 30

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]

  migrate:
    <<: *postroom
    command: [migrate, up]
    depends_on:
      postgres: { condition: service_healthy }

  relay:
    <<: *postroom
    command: [relay, --create-topics]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      migrate: { condition: service_completed_successfully }
      kafka: { condition: service_started }
