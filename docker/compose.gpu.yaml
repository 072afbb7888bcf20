# Gives the worker this machine's GPUs: docker compose -f compose.yaml -f compose.gpu.yaml up --wait
services:
  worker:
    image: stoker-worker-cuda:0.1.0
    build: {target: worker-cuda}
    ulimits: {memlock: -1} # NCCL pins memory.
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
