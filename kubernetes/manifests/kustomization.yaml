apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [driver.yaml, rights.yaml]
images:
  - name: localhost/cotenant-dra
    # Where you pushed the image.
    newName: localhost/cotenant-dra
