# All that Trialyard needs for `platform: kubernetes`: kubectl apply -n NAMESPACE -f rbac.yaml
# To give it to a person, add them to `subjects`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trialyard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trialyard-kubernetes
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, delete, patch]  # patch renews its ttl
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, deletecollection]
  - apiGroups: [""]  # code, results and logs travel this way
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [""]  # why a pod does not start
    resources: [events]
    verbs: [list, watch]
  # Only for Azure Files with its key in Key Vault:
  # - apiGroups: [""]
  #   resources: [secrets]
  #   verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trialyard-kubernetes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trialyard-kubernetes
subjects:
  - kind: ServiceAccount
    name: trialyard
