# docker build -t aotiserve .
# docker run --gpus all -p 8001:8001 -p 8002:8002 -v "$PWD/models:/models:ro" aotiserve

# Packages are native code, so the base needs a glibc as new as that of the machine that exports.
ARG BASE_IMAGE=debian:13-slim
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2

FROM $MICROMAMBA_IMAGE AS micromamba

FROM $BASE_IMAGE AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates make
COPY --from=micromamba /bin/micromamba /usr/local/bin/
WORKDIR /src
ARG TORCH_VERSION=2.16.0
COPY Makefile environment.yml requirements.txt ./
COPY scripts/environment.sh scripts/
RUN make environment
COPY . .
RUN make package && tar -xf build/aotiserve-*.tar.gz -C /opt
# Torch's libraries look for CUDA's in ../../nvidia, so keep the wheel's layout.
RUN mkdir /opt/wheels && cd build/env/lib/python3.*/site-packages \
    && cp -a --parents torch/version.py torch/lib/*.so* nvidia/*/lib/*.so* /opt/wheels

FROM $BASE_IMAGE
COPY --from=build /opt/wheels /opt/wheels
COPY --from=build /opt/aotiserve /opt/aotiserve
# Packages are unpacked and loaded here. A volume mounted over it must allow execution.
RUN install -d -m 1777 /var/cache/aotiserve
ENV PATH=/opt/aotiserve/bin:$PATH \
    TORCH_ROOT=/opt/wheels/torch \
    TMPDIR=/var/cache/aotiserve \
    AOTISERVE_HOST=0.0.0.0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 8001 8002
ENTRYPOINT ["aotiserve"]
CMD ["serve", "/models"]
