package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"teardown.dev/teardown/test/testcluster"
)

func TestRunDeletesAndReports(t *testing.T) {
	u := newUser(t)
	refs := u.apply(testcluster.Service("web"))
	run := u.command("run -f - --keep cm/web --yes -o json --report junit=j.xml --report markdown=r.md")
	run.Stdin = strings.NewReader(testcluster.Service("web"))
	job := run.exits(exitOK).document()

	assert.Equal(t, "SUCCEEDED", job.State)
	assert.GreaterOrEqual(t, len(job.Resources), len(refs))
	assert.Equal(t, testcluster.Refs{refs.Find("ConfigMap", "web")}, u.remaining(refs...))
	assert.Contains(t, run.stderr.String(), u.cluster.Config.Host)
	assert.FileExists(t, filepath.Join(u.home, "j.xml"))
	assert.FileExists(t, filepath.Join(u.home, "r.md"))
	assert.Equal(t, job, u.command("status -o json "+job.ID).exits(exitOK).document())
	assert.Equal(t, job.ID+"\n", u.command("list -o name").exits(exitOK).stdout.String())

	u.command("forget " + job.ID).exits(exitOK)
	assert.Empty(t, u.stateFiles())
}

func TestBadInputChangesNothingAndLeavesNoJob(t *testing.T) {
	u := newUser(t)
	refs := u.apply(testcluster.ConfigMaps(1))
	broken := testcluster.ConfigMaps(1) + "---\nkind: ["
	require.NoError(t, os.WriteFile(filepath.Join(u.home, "broken.yaml"), []byte(broken), 0o600))
	for line, want := range map[string]string{
		"run cm/config-0":                                  "--yes",
		"run cm/config-0 gizmo/a --yes":                    "gizmo",
		"run -f broken.yaml --yes":                         "broken.yaml",
		"run cm/config-0 --yes --report junit=no/such.x":   "cannot be written",
		"run cm/config-0 --yes --job-id ../a":              "job's ID",
		"run cm/config-0 --yes --namespace=":               "--namespace is empty",
		"run cm/config-0 --yes --frobnicate":               "unknown flag",
		"run cm/config-0 --yes -o wide":                    "json",
		"run cm/config-0 --yes -s 127.0.0.1:1 --as me":     "--as does not work with --server",
		"run cm/config-0 --yes -s 127.0.0.1:1":             "TEARDOWN_TOKEN",
		"run cm/config-0 --yes -s https://127.0.0.1:1":     "--context",
		"run cm/config-0 --helm-release missing --yes":     "--ignore-not-found",
		"run cm/config-0 --yes -f broken.yaml --filename=": "-f or -k is empty",
		"status nothing":                                   "no such job",
		"retry nothing":                                    "no such job",
		"status":                                           "one job's ID",
		"stauts":                                           "status",
	} {
		assert.Contains(t, u.command(line).exits(exitBadInput).text(), want, line)
	}
	assert.Len(t, u.remaining(refs...), 1)
	assert.Empty(t, u.stateFiles())
}

func TestRefusals(t *testing.T) {
	u := newUser(t)
	refs := u.apply(testcluster.ConfigMaps(3))
	assert.Contains(t, u.command("plan cm -l app=config --max-objects 2").exits(exitRefused).text(), "--max-objects")
	job := u.command("run cm -l app=config --max-objects 2 --yes -o json").exits(exitRefused).document()
	assert.Equal(t, "TOO_MANY", job.Refusals[0].Reason)
	u.command("run cm -l app=config --plan-digest stale --yes").exits(exitRefused)
	u.command("delete cm -l app=config --dry-run=client").exits(exitOK)
	assert.Len(t, u.remaining(refs...), 3)

	names := u.command("retry -o name --max-objects 3 " + job.ID).exits(exitOK).stdout.String()
	want := []string{"configmap/config-0", "configmap/config-1", "configmap/config-2"}
	assert.ElementsMatch(t, want, strings.Fields(names))
}

func TestAFailureIsExplainedAndRetried(t *testing.T) {
	u := newUser(t)
	held := u.held()
	text := u.command("run cm/held --yes --resource-timeout 1s --job-id first").exits(exitFailed).stdout.String()
	for _, want := range []string{"TIMED_OUT", "example.com/hold", "teardown retry first"} {
		assert.Contains(t, text, want)
	}
	u.command("watch first").exits(exitFailed)
	assert.Contains(t, u.command("why cm/held").exits(exitOK).stdout.String(), "example.com/hold")

	retry := u.command("retry first --remove-finalizer example.com/hold --resource-timeout 1s -o json").exits(exitOK)
	assert.Equal(t, "first", retry.document().RetryOf)
	assert.Contains(t, retry.stderr.String(), "may have leaked")
	assert.Empty(t, u.remaining(held))
}

func TestARetryKeepsTheJobsUser(t *testing.T) {
	u := newUser(t)
	refs := u.apply(testcluster.ConfigMaps(1))
	readOnly := testcluster.Rule("", "configmaps", "get,list,watch")
	reader, err := u.cluster.Account(t.Context(), u.namespace, "reader", readOnly)
	require.NoError(t, err)
	u.command("run cm/config-0 --yes --job-id first --as " + reader.User).exits(exitFailed)
	u.command("retry first").exits(exitFailed)
	u.command("retry first --context testcluster").exits(exitFailed)
	assert.Len(t, u.remaining(refs...), 1)
}

func TestRequestIDsAndJobIDs(t *testing.T) {
	u := newUser(t)
	u.apply(testcluster.ConfigMaps(2))
	for _, flags := range []string{"--request-id a", "--request-id b --job-id named"} {
		first := u.command("run cm/config-0 --yes -o json " + flags).exits(exitOK).document()
		assert.Equal(t, first, u.command("run cm/config-0 --yes -o json "+flags).exits(exitOK).document())
		u.command("run cm/config-1 --yes " + flags).exits(exitBadInput)
	}
	u.command("run cm/config-0 --yes --job-id named").exits(exitBadInput)
	u.command("status named").exits(exitOK)
}

func TestAnotherTerminalReachesARunningJob(t *testing.T) {
	u := newUser(t)
	held := u.held()
	run := u.command("run cm/held --yes --job-id j").start()
	u.awaitTerminating(held)

	status := u.command("status j -o json").exits(exitOK).document()
	assert.Equal(t, "RUNNING", status.State)
	assert.False(t, *status.Done)
	assert.NotContains(t, u.command("list").exits(exitOK).text(), "idle")
	u.command("forget j --abandon").exits(exitBadInput)
	u.command("retry j").exits(exitBadInput)
	u.command("run cm/other --yes").exits(exitOK)

	watch := u.command("watch j").start().awaitOutput("Cluster")
	u.command("cancel j").exits(exitOK)
	run.exits(exitFailed)
	assert.Contains(t, watch.exits(exitFailed).stdout.String(), "CANCELLED")
}

func TestEventsIntoAClosedPipeAreNoSuccess(t *testing.T) {
	u := newUser(t)
	held := u.held()
	run := u.command("run cm/held --yes --job-id j").start()
	u.awaitTerminating(held)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	defer func() { _ = writer.Close() }()
	watch := func() {
		p := u.command("watch j --events")
		p.Stdout = writer
		p.exits(exitFailed)
	}
	watch()
	u.command("cancel j").exits(exitOK)
	run.exits(exitFailed)
	watch()
}

func TestForgetWaitsForARunThatIsPrinting(t *testing.T) {
	u := newUser(t)
	held := u.held()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _ = reader.Close() }()
	defer func() { _ = writer.Close() }()
	// A full pipe keeps the run from printing its result.
	go func() { _, _ = writer.Write(make([]byte, 4<<20)) }()
	run := u.command("run cm/held --yes --job-id j")
	run.Stdout = writer
	run.start()
	u.awaitTerminating(held)
	u.command("cancel j").exits(exitOK)

	forget := u.command("forget j").start()
	u.command("status j").exits(exitOK)
	require.NoError(t, reader.Close())
	forget.exits(exitOK)
	run.exits(exitFailed)
	assert.Empty(t, u.stateFiles())
}

func TestAKilledJobIsResumedOrCancelled(t *testing.T) {
	for verb, state := range map[string]string{"resume": "SUCCEEDED", "cancel": "CANCELLED"} {
		t.Run(verb, func(t *testing.T) {
			u := newUser(t)
			held := u.held()
			run := u.command("run cm/held --yes --job-id j --kubeconfig " + u.cluster.Kubeconfig).start()
			u.awaitTerminating(held)
			watch := u.command("watch j").start().awaitOutput("Cluster")
			require.NoError(t, run.Process.Kill())
			require.Error(t, run.Wait())

			assert.Contains(t, watch.exits(exitFailed).text(), "teardown resume j")
			assert.Contains(t, u.command("status j").exits(exitOK).text(), "teardown resume j")
			assert.Contains(t, u.command("list").exits(exitOK).text(), "idle")
			u.removeFinalizers(held)
			// The job remembers its kubeconfig.
			u.env = append(u.env, "KUBECONFIG="+filepath.Join(u.home, "none"))
			assert.Equal(t, state, u.command(verb+" j -o json").exits(exitOK).document().State)
		})
	}
}

func TestNotWaitingMeansAccepted(t *testing.T) {
	u := newUser(t)
	held := u.held()
	assert.Contains(t, u.command("run cm/held --yes --wait=false").exits(exitOK).stdout.String(), "ACCEPTED")
	object, err := u.cluster.Get(t.Context(), held)
	require.NoError(t, err)
	assert.NotNil(t, object.GetDeletionTimestamp())
}

func TestFailIfKept(t *testing.T) {
	u := newUser(t)
	toDelete := u.apply(testcluster.ConfigMaps(2))
	kept := u.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, labels: {teardown.dev/keep: 'true'}}}")
	u.command("run cm/config-0 --yes --fail-if-kept").exits(exitOK)
	u.command("run cm/kept --yes").exits(exitOK)

	const reports = " --report junit=j.xml --report markdown=r.md"
	run := u.command("run cm/kept cm/config-1 --yes --fail-if-kept --job-id j -o json" + reports).exits(exitFailed)
	assert.Equal(t, "SUCCEEDED", run.document().State)
	assert.Contains(t, run.stderr.String(), "--fail-if-kept")
	for name, want := range map[string]string{"j.xml": `failures="1"`, "r.md": "The command failed"} {
		report, err := os.ReadFile(filepath.Join(u.home, name))
		require.NoError(t, err)
		assert.Contains(t, string(report), want)
	}
	for _, line := range []string{"watch j", "watch j --events", "resume j", "run cm/kept --yes --wait=false"} {
		u.command(line).exits(exitOK)
		u.command(line + " --fail-if-kept").exits(exitFailed)
	}
	assert.Empty(t, u.remaining(toDelete...))
	u.requireUntouched(kept...)
}

func TestFailIfKeptDoesNotCountAHelmHook(t *testing.T) {
	u := newHelmUser(t)
	u.write("chart/templates/hook.yaml",
		"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: hook, annotations: {helm.sh/hook: pre-delete}}")
	web := u.install("web", u.namespace)

	run := u.command("run --helm-release web --yes --fail-if-kept --job-id j --report junit=j.xml").exits(exitOK)
	assert.Contains(t, run.text(), "1 kept")
	report, err := os.ReadFile(filepath.Join(u.home, "j.xml"))
	require.NoError(t, err)
	assert.Contains(t, string(report), `failures="0"`)
	u.command("watch j --events --fail-if-kept").exits(exitOK)
	assert.Empty(t, u.remaining(web))
}

func TestFailIfKeptFailsTheReportOfAnUnfinishedJob(t *testing.T) {
	u := newUser(t)
	u.held()
	u.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, labels: {teardown.dev/keep: 'true'}}}")

	u.command("run cm/held cm/kept --yes --wait=false --fail-if-kept --report junit=j.xml").exits(exitFailed)
	report, err := os.ReadFile(filepath.Join(u.home, "j.xml"))
	require.NoError(t, err)
	assert.Contains(t, string(report), `failures="1"`)
}

func TestFailIfKeptNeverPassesARetryWhoseFirstJobKeptATarget(t *testing.T) {
	u := newUser(t)
	held := u.held()
	u.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, labels: {teardown.dev/keep: 'true'}}}")
	const run = "run cm/held cm/kept --yes --fail-if-kept --resource-timeout 1s"
	u.command(run + " --job-id first").exits(exitFailed)
	u.removeFinalizers(held)

	u.command("retry first --fail-if-kept").exits(exitBadInput)
	u.command("retry first --job-id second").exits(exitOK)
	for _, verb := range []string{"watch", "resume"} {
		assert.Contains(t, u.command(verb+" second --fail-if-kept").exits(exitBadInput).text(), "repeat the run")
	}
	u.command(run).exits(exitFailed)
}

func TestOldFinishedJobsExpire(t *testing.T) {
	u := newUser(t)
	u.command("run cm/none --yes --job-id old").exits(exitOK)
	past := time.Now().AddDate(0, 0, -31)
	for _, file := range u.stateFiles() {
		require.NoError(t, os.Chtimes(file, past, past))
	}
	u.command("run cm/none --yes --job-id new").exits(exitOK)
	assert.Equal(t, "new\n", u.command("list -o name").exits(exitOK).stdout.String())
}

func TestOrphansCanBePipedToRun(t *testing.T) {
	u := newUser(t)
	pipe := func() {
		run := u.command("run -f - --yes")
		run.Stdin = strings.NewReader(u.command("orphans").exits(exitOK).stdout.String())
		run.exits(exitOK)
	}
	pipe()
	refs := u.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: left, labels: {app.kubernetes.io/managed-by: Helm},
  annotations: {meta.helm.sh/release-name: gone, meta.helm.sh/release-namespace: ` + u.namespace + `}}}`)
	assert.Contains(t, u.command("orphans -o table").exits(exitOK).stdout.String(), "left")
	pipe()
	assert.Empty(t, u.remaining(refs...))
}

func TestCompletionAndPluginName(t *testing.T) {
	u := newUser(t)
	u.apply(testcluster.ConfigMaps(1))
	u.command("run cm/none --yes --job-id finished").exits(exitOK)
	for line, want := range map[string]string{
		"run deploym": "deployments.apps", "run cm/con": "cm/config-0", "plan cm con": "config-0", "status fin": "finished",
	} {
		complete := u.command(line)
		complete.Args[0] = "kubectl_complete-teardown"
		assert.Contains(t, complete.exits(exitOK).stdout.String(), want)
	}
	help := u.command("run --help")
	help.Args[0] = "kubectl-teardown"
	assert.Contains(t, help.exits(exitOK).stdout.String(), "kubectl teardown run -f app.yaml")
}
