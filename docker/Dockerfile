# Build from the repository's root: docker build --file docker/Dockerfile --tag gpuboost .
# Any glibc base with Python 3.13 and venv will do. CUDA comes from wheels, the driver from the host.
ARG BASE=python:3.13-slim-trixie

FROM ${BASE} AS build
# gpu or cpu
ARG VARIANT=gpu
# 1 installs only from the wheels in docker/wheels, with no network.
ARG PIP_NO_INDEX=0
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_FIND_LINKS=/source/docker/wheels
WORKDIR /source
COPY docker/ docker/
RUN mkdir -p docker/wheels \
    && python3 -m venv /opt/gpuboost \
    && /opt/gpuboost/bin/pip install --no-deps --only-binary :all: -r docker/requirements-${VARIANT}.txt \
    && python3 -m venv /opt/builder \
    && /opt/builder/bin/pip install --no-deps --only-binary :all: -r docker/requirements-build.txt
COPY . .
RUN /opt/builder/bin/hatchling build --target wheel \
    && /opt/gpuboost/bin/pip install --no-deps dist/*.whl \
    && /opt/gpuboost/bin/pip check

FROM ${BASE}
COPY --from=build /opt/gpuboost /opt/gpuboost
# Any user may write to /cache, so that --user can match the owner of a mounted folder.
RUN useradd --uid 1000 --no-create-home --home-dir /cache gpuboost \
    && install -d -m 1777 /cache \
    && install -d -o gpuboost /data
ENV PATH=/opt/gpuboost/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/cache \
    CUPY_CACHE_DIR=/cache/kernels \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["gpuboost"]
CMD ["--help"]
