# For kube-apiserver --authentication-config. The cluster then accepts the
# short-lived tokens that GitHub or GitLab gives one project's jobs, so the
# pipeline stores no secret. Keep the entry that you need, and set your project's
# ID in it: unlike a name, an ID cannot pass to somebody else.
#
# Kubernetes 1.30 and 1.34 both take v1beta1, but 1.30 does not start with v1.
apiVersion: apiserver.config.k8s.io/v1beta1
kind: AuthenticationConfiguration
jwt:
  - issuer:
      url: https://token.actions.githubusercontent.com
      audiences: [teardown]
    claimValidationRules:
      - {claim: repository_id, requiredValue: "YOUR_PROJECT_ID"}
    claimMappings:
      username: {claim: repository, prefix: "github:"}
      groups: {expression: "['preview-cleaners']"}
  - issuer:
      url: https://gitlab.com
      audiences: [teardown]
    claimValidationRules:
      - {claim: project_id, requiredValue: "YOUR_PROJECT_ID"}
    claimMappings:
      username: {claim: project_path, prefix: "gitlab:"}
      groups: {expression: "['preview-cleaners']"}
