# Untested: no container engine has built this file yet. See docs/deployment.md.

FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /src/
COPY cornbot /src/cornbot
# For example: --build-arg EXTRAS=postgres,voice
ARG EXTRAS=""
RUN python -m venv /opt/cornbot \
    && /opt/cornbot/bin/pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}"

FROM python:3.13-slim
RUN useradd --uid 10001 --home-dir /var/lib/cornbot --no-create-home cornbot \
    && install -d -o cornbot -g cornbot -m 700 /etc/cornbot /var/lib/cornbot
COPY --from=build /opt/cornbot /opt/cornbot
ENV PATH=/opt/cornbot/bin:$PATH \
    CACHE_DIRECTORY=/var/lib/cornbot/.cache \
    CORNBOT_CONFIG=/etc/cornbot/config.toml \
    STATE_DIRECTORY=/var/lib/cornbot
USER 10001:10001
VOLUME ["/etc/cornbot", "/var/lib/cornbot"]
ENTRYPOINT ["cornbot"]
CMD ["run"]
