# Untested: no container engine has run this file yet. See docs/deployment.md.
#
#   docker compose run --rm cornbot init
#   docker compose up -d

services:
  cornbot:
    build:
      context: .
      dockerfile: Containerfile
    restart: unless-stopped
    stop_grace_period: 45s
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp]
    volumes:
      - config:/etc/cornbot
      - state:/var/lib/cornbot
    # For the console, also set http.listen = "0.0.0.0:8765".
    ports: ["127.0.0.1:8765:8765"]

  # With `--profile ollama`, a model server at http://ollama:11434.
  ollama:
    profiles: [ollama]
    image: ollama/ollama
    restart: unless-stopped
    volumes:
      - models:/root/.ollama

volumes:
  config:
  state:
  models:
