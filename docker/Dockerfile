# Three images. From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t handmill:cpu .
# and likewise --target cuda and --target openpose.

FROM ghcr.io/astral-sh/uv:0.14.0 AS uv


FROM python:3.12-slim-bookworm AS base
COPY --from=uv /uv /usr/local/bin/
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_SYSTEM_PYTHON=1 XDG_STATE_HOME=/data/.state \
    DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
# Volumes take their owner from the folders that they are mounted on.
RUN useradd --uid 1000 --create-home handmill \
    && install -d -o handmill -g handmill /data /home/handmill/.cache
WORKDIR /data
ENTRYPOINT ["handmill"]
CMD ["--help"]


# The wheels bring the CUDA libraries; the host needs only NVIDIA's driver and container toolkit.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# CUDA 13 serves Turing to Blackwell. Older GPUs and drivers need cu126 and cuda12.
ARG TORCH_BACKEND=cu130 CUDA_EXTRA=cuda
RUN --mount=target=/src uv pip install --torch-backend "$TORCH_BACKEND" "/src[${CUDA_EXTRA},dask]"
USER 1000


# OpenPose is for non-commercial use only, and its weights are not included: mount them and pass --weights.
# It builds against CUDA 11, so handmill's own stages run on the CPU in this image.
FROM nvidia/cuda:11.7.1-cudnn8-devel-ubuntu20.04 AS openpose
# hadolint ignore=DL3008
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        build-essential ca-certificates cmake git libatlas-base-dev libboost-filesystem-dev \
        libboost-system-dev libboost-thread-dev libgoogle-glog-dev libhdf5-dev libopencv-dev \
        libprotobuf-dev protobuf-compiler \
    && rm -rf /var/lib/apt/lists/*
COPY --from=uv /uv /usr/local/bin/
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_PYTHON_INSTALL_DIR=/opt/python \
    VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH PYTHONPATH=/opt/openpose/build/python \
    XDG_STATE_HOME=/data/.state DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
RUN uv venv --python 3.11 /opt/venv
WORKDIR /opt/openpose
# OpenPose's pybind11 predates Python 3.11 and NumPy 2. The newer one is staged, or CMake would undo it.
RUN git clone --depth 1 https://github.com/CMU-Perceptual-Computing-Lab/openpose.git . \
    && git submodule update --init 3rdparty/caffe 3rdparty/pybind11 \
    && git -C 3rdparty/pybind11 checkout v2.13.6 \
    && git add 3rdparty/pybind11
ARG CUDA_ARCHITECTURES="60 70 75 80 86" USE_CUDNN=ON
# With cuDNN 8, this Caffe lets each layer claim as much workspace as is free, three times over. It gets back
# its limit of 8 MB from cuDNN 7, with all algorithms to choose from, and the one stream that inference uses.
# CMake checks Caffe out again, so the edit comes after it.
ARG CONVOLUTION=3rdparty/caffe/src/caffe/layers/cudnn_conv_layer.cpp
RUN cmake -S . -B build -DBUILD_PYTHON=ON -DPYTHON_EXECUTABLE=/opt/venv/bin/python \
        -DUSE_CUDNN="$USE_CUDNN" -DBUILD_EXAMPLES=OFF \
        -DCUDA_ARCH=Manual -DCUDA_ARCH_BIN="$CUDA_ARCHITECTURES" \
        -DDOWNLOAD_BODY_25_MODEL=OFF -DDOWNLOAD_FACE_MODEL=OFF -DDOWNLOAD_HAND_MODEL=OFF \
    && sed -i -e 's/cudaMemGetInfo(&free_memory, &total_memory)/free_memory = 8 << 20/' \
        -e 's/_pref_\[4\]/_pref_[8]/; s/, 4, &RetCnt/, 8, \&RetCnt/' \
        -e 's/define CUDNN_STREAMS_PER_GROUP 3/define CUDNN_STREAMS_PER_GROUP 1/' "$CONVOLUTION" \
    && grep -q 'free_memory = 8 << 20' "$CONVOLUTION" \
    && make -C build -j "$(nproc)"
RUN --mount=target=/src uv pip install --torch-backend cpu "/src[dask]" \
    && useradd --uid 1000 --create-home handmill \
    && install -d -o handmill -g handmill /data /home/handmill/.cache
USER 1000
WORKDIR /data
ENTRYPOINT ["handmill"]
CMD ["--help"]


# Last, so that it is the default.
FROM base AS cpu
RUN --mount=target=/src uv pip install --torch-backend cpu "/src[dask]"
USER 1000
