# docker build -t aotiserve .                            for CUDA packages and CPU ones
# docker build -t aotiserve:cpu --build-arg CUDA=OFF .   for CPU packages, and much smaller
# docker build -t aotiserve:python --target python .     with Python too, for Python steps
# docker build -t aotiserve:hub --target hub .           with a compiler too, to export and for hf:

# Packages are native code, so the base needs a glibc as new as that of the machine that exports.
ARG BASE_IMAGE=debian:13-slim
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2

FROM $MICROMAMBA_IMAGE AS micromamba

FROM $BASE_IMAGE AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates make
COPY --from=micromamba /bin/micromamba /usr/local/bin/
WORKDIR /src
COPY . .
ARG TORCH_VERSION=2.16.0
ARG CUDA=ON
# The cache holds the toolchain, torch and compiled objects for the next build.
ENV XDG_CACHE_HOME=/cache MAMBA_ROOT_PREFIX=/cache/mamba
RUN --mount=type=cache,target=/cache make image-files && mv build/image /opt/image

FROM $BASE_IMAGE AS server
COPY --from=build /opt/image /opt
# For a collector of traces behind HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# Packages are unpacked and loaded here. A volume mounted over it must allow execution.
RUN install -d -m 1777 /var/cache/aotiserve
# The probes' results are kept apart, so that such a volume does not hide those of a derived image.
RUN install -d -m 700 -o 65532 -g 65532 /var/lib/aotiserve
# GKE mounts the GPU's driver in /usr/local/nvidia, and leaves finding it to the image.
ENV PATH=/opt/aotiserve/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    TORCH_ROOT=/opt/wheels/torch \
    TMPDIR=/var/cache/aotiserve \
    AOTISERVE_CACHE=/var/lib/aotiserve \
    AOTISERVE_HOST=0.0.0.0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
# For HTTP, run with `-e AOTISERVE_HTTP_PORT=8000 -p 8000:8000`. That port is not listed here, since
# `docker run -P` would publish it unasked, and some proxies route to the lowest port listed.
EXPOSE 8001 8002
ENTRYPOINT ["aotiserve"]
CMD ["serve", "/models"]

FROM server AS python
USER root
COPY deploy/step-requirements.txt /opt/python/
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/python \
    && /opt/python/bin/pip install --no-cache-dir --only-binary :all: \
        --requirement /opt/python/step-requirements.txt
ENV PATH=/opt/python/bin:$PATH \
    AOTISERVE_PYTHON=/opt/python/bin/python
USER 65532:65532

FROM build AS wheel
RUN --mount=type=cache,target=/cache make wheel WHEEL_TORCH=

# An export needs all of torch, so this installs the wheel and does not build on `server`.
FROM $BASE_IMAGE AS hub
ARG TORCH_VERSION=2.16.0
COPY --from=wheel /src/build/dist /opt/dist
RUN apt-get update && apt-get install --yes --no-install-recommends \
        ca-certificates g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/python \
    && /opt/python/bin/pip install --no-cache-dir "torch==$TORCH_VERSION" "$(echo /opt/dist/*.whl)[hub,score]"
# Torch asks for the user's name.
RUN useradd --uid 65532 --home-dir /var/cache/hub --no-log-init aotiserve \
    && install -d -m 1777 /var/cache/aotiserve \
    && install -d -m 700 -o 65532 -g 65532 /var/cache/hub /var/lib/aotiserve /models
ENV PATH=/opt/python/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    HOME=/var/cache/hub \
    TMPDIR=/var/cache/aotiserve \
    AOTISERVE_CACHE=/var/lib/aotiserve \
    AOTISERVE_HOST=0.0.0.0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 8001 8002
ENTRYPOINT ["aotiserve"]
CMD ["serve", "/models"]

# The last stage is the default.
FROM server
