# From the repository's root: docker build -f deploy/Dockerfile -t trimtab .
FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/trimtab \
    && /opt/trimtab/bin/pip install --no-cache-dir --disable-pip-version-check -c constraints.txt ".[aws,otel]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/trimtab trimtab \
    && install -d -o trimtab -g trimtab /var/lib/trimtab
COPY --from=build /opt/trimtab /opt/trimtab
ENV PATH=/opt/trimtab/bin:$PATH \
    XDG_STATE_HOME=/var/lib/trimtab \
    TRIMTAB_HOST=0.0.0.0 \
    TRIMTAB_PORT=11435
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
VOLUME /var/lib/trimtab
EXPOSE 11435
# http.client, because urllib would send the probe to HTTP_PROXY.
HEALTHCHECK --interval=15s --timeout=5s --start-period=20s CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['TRIMTAB_PORT']), timeout=4); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["trimtab"]
CMD ["serve"]
