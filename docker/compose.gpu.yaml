# Added to compose.yaml, this gives the worker the host's GPUs.
services:
  worker:
    build:
      target: ${HANDMILL_IMAGE:-cuda}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
