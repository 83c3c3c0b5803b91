# A foreground: a frame every 33 ms, whose kernels take about 10 ms.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: camera
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.cotenant.dev
          capacity:
            requests: {vram: 2Gi, time: 30, foreground: 1}
    config:
      - opaque:
          driver: gpu.cotenant.dev
          parameters: {period: 33ms, deadline: 25ms, priority: 5}
---
apiVersion: v1
kind: Pod
metadata:
  name: camera
spec:
  resourceClaims:
    - {name: gpu, resourceClaimName: camera}
  containers:
    - name: main
      image: registry.example.com/detector # Put yours here.
      resources:
        claims: [{name: gpu}]
