package applicationset

import (
	"testing"

	"teardown.dev/teardown/internal/manager/managertest"
)

func TestRead(t *testing.T) {
	const finalizer = "finalizers: [resources-finalizer.argocd.argoproj.io]"
	scene := func(metadata, sync string) []string {
		return []string{
			"ApplicationSet fleet | " + metadata + " | spec: {syncPolicy: {applicationsSync: '" + sync + "'}}",
			"Application child | ownerReferences: [{name: fleet}]",
			"Application shared | ownerReferences: [{name: fleet}, {name: other}]",
			"Application stranger",
		}
	}
	const handedOver = "handed over; deletes child; warns LEFT_TO_CONTROLLER"
	managertest.Run(t, Tool{}, map[string]managertest.Case{
		"no finalizer":                {Objects: scene("", ""), Want: "first; deletes child"},
		"no finalizer, create-update": {Objects: scene("", "create-update"), Want: "first; deletes child"},
		"no finalizer, --prune=false": {Objects: scene("", ""), Spec: "prune: false", Want: "first; keeps child"},
		"no policy":                   {Objects: scene(finalizer, ""), Want: handedOver},
		"create-delete":               {Objects: scene(finalizer, "create-delete"), Want: handedOver},
		"create-only":                 {Objects: scene(finalizer, "create-only"), Want: "first; keeps child"},
		"create-update":               {Objects: scene(finalizer, "create-update"), Want: "first; keeps child"},
		"create-update, --prune":      {Objects: scene(finalizer, "create-update"), Spec: "prune: true", Want: "first; deletes child"},
	})
}
