# docker build -t opverify .                      JAX on the CPU
# docker build -t opverify --build-arg CUDA=1 .   JAX on NVIDIA GPUs; its wheels bring the CUDA libraries
ARG PYTHON=3.11

FROM python:${PYTHON}-bookworm AS build
ARG CUDA=0
WORKDIR /src
COPY . .
RUN python -m venv /opt/opverify \
    && if [ "$CUDA" = 0 ]; then package=.; else package='.[cuda]'; fi \
    && /opt/opverify/bin/pip install --no-cache-dir --constraint constraints.txt "$package"
# The C extension is optional for pip, but not for this image.
RUN /opt/opverify/bin/python -P -c "from opverify_backends.c import CBackend; CBackend().describe()"

FROM python:${PYTHON}-slim-bookworm
RUN useradd --system --uid 10001 --create-home opverify && install -d -o opverify /data
COPY --from=build /opt/opverify /opt/opverify
ENV PATH=/opt/opverify/bin:$PATH OPVERIFY_HOST=0.0.0.0 OPVERIFY_PORT=8000 OPVERIFY_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['OPVERIFY_PORT']), timeout=10); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["opverify"]
CMD ["serve"]
