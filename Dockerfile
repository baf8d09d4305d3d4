# This image runs `nmt serve` on the model folder that is mounted at /model.
FROM python:3.12-slim

# TORCH_INDEX may name an index with a smaller build of PyTorch, such as its own one for CPUs.
ARG TORCH_INDEX=""
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source

# PyTorch has a layer of its own, so that a change to nmt does not download it again.
COPY constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch

COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt ".[serve,xlsx]" \
    && useradd --uid 10001 --create-home nmt \
    && install --directory --owner nmt --group nmt /cache

USER 10001
WORKDIR /home/nmt
# The compiled kernels are kept here, so only a volume's first start waits for them.
ENV NMT_CACHE=/cache
VOLUME /cache
EXPOSE 5000

HEALTHCHECK --interval=30s --timeout=10s --start-period=180s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 5000, timeout=5); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]

ENTRYPOINT ["nmt", "serve", "--host", "0.0.0.0"]
CMD ["--model", "/model"]
