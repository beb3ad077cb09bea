# Serves the one package in the folder "minilm" of the volume claim "models", as "minilm-rest".
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: minilm-rest
spec:
  predictor:
    model:
      modelFormat: {name: aoti}
      runtime: aotiserve-rest
      protocolVersion: v2
      storageUri: pvc://models/minilm
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi, nvidia.com/gpu: "1"}
