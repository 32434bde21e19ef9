# One image for the head and the workers. From the repository's root:
#
#   docker build -f deploy/Dockerfile -t orch:0.2.0 .
#
# torch's wheels bring their CUDA libraries, so a node needs only NVIDIA's driver and runtime.
FROM python:3.11-slim

# torch.compile needs a compiler, and KubeRay's health probes can call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

# The large packages get a layer of their own, which an edit to orch does not rebuild.
ARG RAY_VERSION=2.61.0
# For older drivers and GPUs, https://download.pytorch.org/whl/cu126; without a GPU, .../whl/cpu.
ARG TORCH_INDEX=https://pypi.org/simple
RUN pip install --no-cache-dir --index-url "${TORCH_INDEX}" torch torchvision \
    && pip install --no-cache-dir "ray[default,tune]==${RAY_VERSION}"

COPY pyproject.toml README.md /opt/orch/
COPY orchestrator /opt/orch/orchestrator
COPY workloads /opt/orch/workloads
COPY grids /opt/orch/grids
RUN pip install --no-cache-dir /opt/orch "ray==${RAY_VERSION}"

RUN useradd --create-home --uid 1000 orch
USER 1000
WORKDIR /home/orch
ENV ORCH_DATA=/data RAY_USAGE_STATS_ENABLED=0
# GKE mounts the driver's libraries and nvidia-smi here, and leaves finding them to the image.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=${PATH}:/usr/local/nvidia/bin
CMD ["orch", "--help"]
