# `hf-ner serve` on a CPU. See docs/guide/serve.md.
FROM python:3.11-slim

# PyPI's torch brings several gigabytes of CUDA libraries. For a GPU, leave this out.
COPY constraints.txt /source/
RUN pip install --no-cache-dir -c /source/constraints.txt --extra-index-url https://download.pytorch.org/whl/cpu torch

COPY pyproject.toml README.md LICENSE /source/
COPY hf_ner /source/hf_ner
ARG EXTRAS=serve,onnx
RUN pip install --no-cache-dir "/source[$EXTRAS]"

# Models from the Hub and compiled kernels are cached in this user's home.
RUN useradd --create-home --uid 1000 ner
USER 1000

EXPOSE 8000
HEALTHCHECK --start-period=5m CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
# On this address it starts only with HF_NER_TOKEN, or with --allow_unauthenticated.
ENTRYPOINT ["hf-ner", "serve", "--host", "0.0.0.0"]
CMD ["/model"]
