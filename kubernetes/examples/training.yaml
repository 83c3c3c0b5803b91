# Background work. Each pod gets a claim of its own from the template, keeps 30% of its speed alone whatever else
# runs, and takes any time that is spare.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: training
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.cotenant.dev
            capacity:
              requests: {vram: 4Gi, time: 30}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  completions: 2
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: training}
      containers:
        - name: main
          image: registry.example.com/trainer # Put yours here.
          resources:
            claims: [{name: gpu}]
