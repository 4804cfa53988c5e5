kind: project
metadata:
  name: genai-deployment
spec:
  params:
    # docs/deployment.md lists the parameters.
    gpu: false
    models:
      mymodel:
        model: microsoft/Phi-3-mini-4k-instruct-onnx
        subfolder: cpu_and_mobile/cpu-int4-rtn-block-32-acc-level-4
        gpu:
          subfolder: cuda/cuda-int4-rtn-block-32
      sentiment:
        model: distilbert/distilbert-base-uncased-finetuned-sst-2-english
        task: text-classification
      gpt:
        model: openai://gpt-4o-mini
