package daemon_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFleetFlagsAreCheckedAndNoPasswordIsShown(t *testing.T) {
	const url = "postgres://user:hunter2@127.0.0.1:1/jobs"
	dir := t.TempDir()
	empty := filepath.Join(dir, "empty")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	expand := strings.NewReplacer("URL", url, "DIR", dir, "EMPTY", empty, "KUBE", "--kubeconfig "+cluster.Kubeconfig)
	run := func(args string) (string, error) {
		var output strings.Builder
		err := command(t.Context(), &output, &output, strings.Fields(expand.Replace(args))...)
		require.NotContains(t, output.String(), "hunter2", args)
		return output.String(), err
	}
	for args, want := range map[string]string{
		"KUBE --data-dir DIR --database-url URL":                 "both given",
		"KUBE --database-url URL --database-url-file EMPTY":      "only one of",
		"KUBE --database-url-file EMPTY":                         "is empty",
		"KUBE --database-url-file URL":                           "takes a file",
		"KUBE --database-url postgres://u:1/hunter2@127.0.0.1/x": "percent-encoded",
		"KUBE URL":                      "goes after --database-url",
		"--data-dir DIR --cluster east": "needs --kubeconfig",
		"KUBE --data-dir DIR --cluster east --context east": "--context is for",
		"KUBE --data-dir DIR --cluster north":               "no context of that name",
		"KUBE --data-dir DIR --cluster=":                    "one word of ASCII",
		"import EMPTY":                                      "--database-url",
		"import URL --database-url URL":                     "give the file",
		"import EMPTY --database-url URL":                   "no store of jobs",
		"import DIR --database-url URL":                     "no such file",
	} {
		_, err := run(args)
		require.ErrorContains(t, err, want, args)
	}

	t.Setenv("TEARDOWN_DATABASE_URL", url)
	help, err := run("--help")
	require.NoError(t, err)
	require.Contains(t, help, "$TEARDOWN_DATABASE_URL")
	_, err = run("KUBE --data-dir DIR")
	require.ErrorContains(t, err, "both given")
}
