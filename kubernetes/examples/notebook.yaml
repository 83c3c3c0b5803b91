# Memory on a chosen kind of card, with no promise of time: it runs in what the others leave.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: notebook
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.cotenant.dev
          selectors:
            - cel:
                expression: device.attributes["gpu.cotenant.dev"].productName.contains("H100")
          capacity:
            requests: {vram: 1536Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  resourceClaims:
    - {name: gpu, resourceClaimName: notebook}
  containers:
    - name: main
      image: registry.example.com/notebook # Put yours here.
      resources:
        claims: [{name: gpu}]
