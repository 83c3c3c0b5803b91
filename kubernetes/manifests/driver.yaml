# The driver, on every node with the label cotenant.dev/gpu=true. docs/guides/kubernetes.md says what such a node needs.
apiVersion: v1
kind: Namespace
metadata:
  name: cotenant
  labels:
    # The stricter levels allow no hostPath volume. The pod itself has no privilege.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.cotenant.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "gpu.cotenant.dev"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cotenant-dra
  namespace: cotenant
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cotenant-dra}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cotenant-dra}
    spec:
      serviceAccountName: cotenant-dra
      priorityClassName: system-node-critical
      nodeSelector:
        cotenant.dev/gpu: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: driver
          image: localhost/cotenant-dra:0.1.0
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            # The daemon's socket and the folders of the kubelet and the runtime belong to root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          # Each is where the node has it, because specs name these paths to the container runtime.
          volumeMounts:
            - {name: command, mountPath: /usr/local/bin/cotenant, readOnly: true}
            - {name: daemon, mountPath: /run/cotenant, readOnly: true}
            - {name: nvidia-spec, mountPath: /etc/cdi, readOnly: true}
            - {name: specs, mountPath: /var/run/cdi}
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
      volumes:
        - name: command
          hostPath: {path: /usr/local/bin/cotenant, type: File}
        - name: daemon
          hostPath: {path: /run/cotenant, type: DirectoryOrCreate}
        - name: nvidia-spec
          hostPath: {path: /etc/cdi, type: DirectoryOrCreate}
        - name: specs
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        - name: registry
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
