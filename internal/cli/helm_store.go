package cli

import (
	"cmp"
	"context"
	"os"
	"regexp"

	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// helmRecordKind returns the kind in which HELM_DRIVER says that Helm stores its
// records, or "" if it is not set.
func helmRecordKind() (string, error) {
	switch os.Getenv("HELM_DRIVER") {
	case "":
		return "", nil
	case "secret", "secrets":
		return "Secret", nil
	case "configmap", "configmaps":
		return "ConfigMap", nil
	default:
		return "", badInput("HELM_DRIVER is %q, but teardown reads releases only from Secrets and ConfigMaps; "+
			"use helm uninstall, or unset the variable", os.Getenv("HELM_DRIVER"))
	}
}

// checkHelmStore fails if a release in the plan is not in the store that HELM_DRIVER
// names. A spec cannot choose the store: the service tries Secrets, then ConfigMaps.
func checkHelmStore(spec *v1.Spec, plan *v1.Plan) error {
	for _, release := range helm.releases(spec) {
		wanted, err := helmRecordKind()
		if err != nil || wanted == "" {
			return err
		}
		namespace := cmp.Or(release.GetNamespace(), spec.GetNamespace())
		found := plannedRecordKind(plan, namespace, release.GetName())
		if found != "" && found != wanted {
			return badInput("HELM_DRIVER is %s, but teardown would delete the release %s/%s that is stored in %ss; "+
				"to delete that one, unset the variable, or else use helm uninstall",
				os.Getenv("HELM_DRIVER"), namespace, release.GetName(), found)
		}
	}
	return nil
}

// plannedRecordKind returns the kind of the records that a release was read from,
// or "" if the plan has none.
func plannedRecordKind(plan *v1.Plan, namespace, release string) string {
	recordName := regexp.MustCompile(`^sh\.helm\.release\.v1\.` + regexp.QuoteMeta(release) + `\.v\d+$`)
	kind := ""
	for _, r := range plan.GetResources() {
		if r.GetNamespace() != namespace || !recordName.MatchString(r.GetName()) {
			continue
		}
		// A plan that deletes the Namespace may hold both kinds, and then Secrets were used.
		if r.GetKind() == "Secret" {
			return r.GetKind()
		}
		kind = r.GetKind()
	}
	return kind
}

// previewHelmStore makes a plan only to check it against HELM_DRIVER. It is for
// run --yes, which otherwise makes none.
func (a *app) previewHelmStore(ctx context.Context, spec *v1.Spec) error {
	if os.Getenv("HELM_DRIVER") == "" || len(helm.releases(spec)) == 0 {
		return nil
	}
	// Leave a missing release to the job: a repeated --request-id must still find its job.
	preview := proto.CloneOf(spec)
	preview.IgnoreNotFound = true
	_, err := a.plan(ctx, preview)
	return err
}
