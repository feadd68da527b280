{{- /*
A policy must exist before the rights that it narrows. Helm creates kinds that it
does not know last, policies among them, but it keeps the order within a List.
Argo CD goes by the policies' sync wave.
*/ -}}
apiVersion: v1
kind: List
metadata: {name: rbacgate}
items:
{{- range $file := list "signer-policy" "sidecar-policy" "approver-policy" "signer-rbac" "approver-rbac" "gate-rbac" }}
{{- range include (printf "%s/rights/_%s.yaml" $.Template.BasePath $file) $ | splitList "\n---\n" }}
{{- with trim . }}
- {{ indent 2 . | trim }}
{{- end }}
{{- end }}
{{- end }}
