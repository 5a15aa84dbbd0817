# A server for RemoteExecutor. Give it WASM_SANDBOX_TOKEN when it starts, and WASM_SANDBOX_STORE for sessions.
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir '/source[serve,js,postgres]'

FROM python:3.13-slim
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH WASM_SANDBOX_CACHE=/opt/wasm-sandbox
RUN install -d -m 755 $WASM_SANDBOX_CACHE && wasm-sandbox prepare
# The first session to be stored adds its guest, compressed, to the cache. The user below could not write that.
RUN python -c "from wasm_sandbox import Sandbox; [Sandbox().session(language=name).save() for name in ('python', 'js')]"
USER 65534:65534
EXPOSE 8000
# The base image has no curl. Unlike urllib, http.client uses no proxy.
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["wasm-sandbox", "serve", "--host", "0.0.0.0"]
