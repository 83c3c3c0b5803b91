apiVersion: v1
kind: ServiceAccount
metadata:
  name: cotenant-dra
  namespace: cotenant
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cotenant-dra
rules:
  # To publish the node's cards, and to see a kubelet delete them.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update]
  # To read what the scheduler allocated to a claim that the kubelet names.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # To make the node the owner of its slices.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cotenant-dra
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cotenant-dra}
subjects:
  - {kind: ServiceAccount, name: cotenant-dra, namespace: cotenant}
---
# A role cannot say "its own slices". This does, by the node that a pod's token names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cotenant-dra
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: is-the-driver
      expression: request.userInfo.username == "system:serviceaccount:cotenant:cotenant-dra"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: device
      expression: object.metadata.name.split(".")[0]
  validations:
    - expression: >-
        variables.node != "" &&
        object.metadata.name == variables.device + "." + variables.node &&
        object.spec.driver == "gpu.cotenant.dev" &&
        object.spec.?nodeName.orValue("") == variables.node &&
        object.spec.pool.name == variables.node + "/" + variables.device
      message: the cotenant driver may write only its own node's slices, with the token of its pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cotenant-dra
spec:
  policyName: cotenant-dra
  validationActions: [Deny]
