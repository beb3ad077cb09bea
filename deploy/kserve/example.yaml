# Serves the one package in the folder "minilm" of the volume claim "models", as the model "minilm".
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: minilm
spec:
  predictor:
    model:
      modelFormat: {name: aoti}
      runtime: aotiserve
      protocolVersion: grpc-v2
      storageUri: pvc://models/minilm
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi, nvidia.com/gpu: "1"}
