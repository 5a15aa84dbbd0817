# A server for RemoteExecutor. Give it WASM_SANDBOX_TOKEN when it starts, and WASM_SANDBOX_STORE for sessions.
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir '/source[serve,js,postgres]'

FROM python:3.13-slim
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH WASM_SANDBOX_CACHE=/opt/wasm-sandbox
RUN install -d -m 755 $WASM_SANDBOX_CACHE && wasm-sandbox prepare
USER 65534:65534
EXPOSE 8000
ENTRYPOINT ["wasm-sandbox", "serve", "--host", "0.0.0.0"]
