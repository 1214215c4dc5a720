# The controller, the prepare and finalize stages, and the worker that is copied into engine pods.
# BASE needs Python 3.11 or later with venv, and glibc: the engine image loads the obstore library installed here.
ARG BASE=python:3.12-slim

FROM ${BASE} AS dependencies
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
COPY pyproject.toml requirements.lock /src/
RUN python3 -m venv /opt/venv \
 && python3 -c 'import tomllib; print(*tomllib.load(open("/src/pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
  | pip install --no-cache-dir --constraint /src/requirements.lock --requirement /dev/stdin

FROM dependencies AS package
RUN pip install --no-cache-dir --constraint /src/requirements.lock hatchling
COPY . /src/
RUN pip install --no-cache-dir --no-index --no-deps --no-build-isolation --root /package /src

FROM dependencies
USER 65532:65532
CMD ["python3", "-m", "batchinference.controller"]
COPY --from=package /package/opt/venv /opt/venv
