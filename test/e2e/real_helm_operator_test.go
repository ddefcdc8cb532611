package e2e

import (
	"fmt"
	"testing"

	"teardown.dev/teardown/test/testcluster"
)

func helmOperand(w realWorld, manifest, _ string) installation {
	ref := w.apply(testcluster.HelmOperand("shop", manifest))[0]
	return installation{
		realWorld: w, manager: ref,
		update: func(manifest string) { w.patch(ref, fmt.Sprintf("spec: {manifest: %q}", manifest)) },
		awaitIdle: func() {
			w.await("the release", func() bool {
				return w.condition(ref, "Deployed", "status") == "True" && w.liveField(ref, "metadata", "finalizers") != nil
			})
		},
	}
}

func TestRealHelmOperatorRows(t *testing.T) {
	testRows(t, helmOperand, map[string]row{
		"uninstalls": {
			members: settings + configMap("kept", "annotations: {helm.sh/resource-policy: keep}"),
			left:    []string{"ConfigMap kept"},
		},
		"hooks": {members: settings + hookJob("drain", "pre-delete", 0, "hook-succeeded"), runs: []string{"jobs/drain"}},
	})
}
