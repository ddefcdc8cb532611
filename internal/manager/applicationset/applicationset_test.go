package applicationset

import (
	"testing"

	"teardown.dev/teardown/internal/manager/managertest"
)

func TestRead(t *testing.T) {
	const finalizer = "finalizers: [resources-finalizer.argocd.argoproj.io]"
	objectsWith := func(metadata, sync string) []string {
		return []string{
			"ApplicationSet fleet | " + metadata + " | spec: {syncPolicy: {applicationsSync: '" + sync + "'}}",
			"Application child | ownerReferences: [{name: fleet}]",
			"Application shared | ownerReferences: [{name: fleet}, {name: other}]",
			"Application stranger",
		}
	}
	const handedOver = "handed over; deletes child; warns LEFT_TO_CONTROLLER"
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"no finalizer":                {Objects: objectsWith("", ""), Want: "first; deletes child"},
		"no finalizer, create-update": {Objects: objectsWith("", "create-update"), Want: "first; deletes child"},
		"no finalizer, --prune=false": {Objects: objectsWith("", ""), Spec: "prune: false", Want: "first; keeps child"},
		"no policy":                   {Objects: objectsWith(finalizer, ""), Want: handedOver},
		"create-delete":               {Objects: objectsWith(finalizer, "create-delete"), Want: handedOver},
		"create-only":                 {Objects: objectsWith(finalizer, "create-only"), Want: "first; keeps child"},
		"create-update":               {Objects: objectsWith(finalizer, "create-update"), Want: "first; keeps child"},
		"create-update, --prune": {
			Objects: objectsWith(finalizer, "create-update"),
			Spec:    "prune: true",
			Want:    "first; deletes child",
		},
	})
}
