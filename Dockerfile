# toolfleet with no tools. Build yours FROM it: see docs/deploying.md.
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
WORKDIR /src
COPY requirements/build.txt requirements/image.txt requirements/
RUN python -m venv /opt/toolfleet \
    && /opt/toolfleet/bin/pip install --no-cache-dir --no-deps --require-hashes -r requirements/image.txt
RUN python -m venv /opt/build \
    && /opt/build/bin/pip install --no-cache-dir --no-deps --require-hashes -r requirements/build.txt
COPY pyproject.toml README.md ./
COPY contracts/toolfleet_contracts contracts/toolfleet_contracts
COPY workers workers
RUN /opt/build/bin/hatchling build --target wheel \
    && /opt/toolfleet/bin/pip install --no-cache-dir --no-deps --no-index dist/*.whl

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/toolfleet /opt/toolfleet
ENV PATH=/opt/toolfleet/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 TOOLFLEET_HTTP=0.0.0.0:9464
WORKDIR /app
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["toolfleet"]
CMD ["worker", "app:tools"]
