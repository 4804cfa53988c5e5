# A RunPod worker with its model inside: see docs/runpod.md.
FROM python:3.14-slim

ARG MODEL=HuggingFaceTB/SmolLM2-360M-Instruct
# cpu or cuda
ARG DEVICE=cpu
# PyPI's torch brings the CUDA libraries, which ONNX Runtime then uses too.
ARG TORCH=torch==2.16.0

ENV HF_MODEL_NAME=$MODEL DEVICE=$DEVICE PIP_NO_CACHE_DIR=1
WORKDIR /app

RUN pip install $TORCH
COPY pyproject.toml README.md ./
COPY src src
RUN pip install '.[torch,runpod]'
RUN if [ "$DEVICE" = cuda ]; then pip uninstall --yes onnxruntime onnxruntime-genai && pip install 'onnxruntime-genai-cuda==0.18.*' 'onnxruntime-gpu==1.32.*'; fi
RUN HF_HUB_CACHE=hub genai-serving prepare "$MODEL" --device "$DEVICE" --bundle && rm -rf hub

CMD ["genai-serving", "runpod"]
