//go:build linux

package faults

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/protojson"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// The limits on a process that reads hostile input. The time is CPU time,
// which does not grow when the machine is busy.
const (
	memoryCap = 1 << 30
	timeCap   = 40 * time.Second
)

func (t *scenario) capped(env []string, program string, args ...string) *process {
	script := fmt.Sprintf(`ulimit -d %d && ulimit -t %d && exec "$0" "$@"`, memoryCap>>10, int(timeCap.Seconds()))
	return must(t.spawn(append(env, "GOMAXPROCS=2"), "/bin/sh", append([]string{"-c", script, program}, args...)...))(t)
}

// planFile plans what a flag reads from a file.
func (t *scenario) planFile(flag, text string) *process {
	env := newEmbedded(t).(*embedded).env
	file := t.write("input", []byte(text))
	p := t.capped(env, teardown, "plan", "-n", t.namespaces[0], "-o", "json", flag, file)
	p.status()
	return p
}

func (t *scenario) serve() *listener {
	p := t.capped(nil, teardownd, append(t.host.(*server).flags(), "--log-level", "debug")...)
	l := listen(p)
	require.NotNil(t, l, p.output())
	return l
}

// post sends manifests as a new job.
func (t *scenario) post(l *listener, manifests ...string) (code int, answer string) {
	spec := &v1.Spec{Namespace: t.namespaces[0]}
	for _, manifest := range manifests {
		spec.Targets = append(spec.Targets, &v1.Target{Target: &v1.Target_Manifest{Manifest: manifest}})
	}
	body := bytes.NewReader(must(protojson.Marshal(spec))(t))
	request := must(http.NewRequestWithContext(t.ctx, http.MethodPost, "http://"+l.http+"/v1/jobs", body))(t)
	request.Header.Set("Authorization", "Bearer "+t.token)
	request.Header.Set("Expect", "100-continue")
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, ExpectContinueTimeout: time.Minute}}
	response, err := client.Do(request)
	require.NoError(t, err, "%.2000s", l.output())
	defer func() { require.NoError(t, response.Body.Close()) }()
	return response.StatusCode, string(must(io.ReadAll(response.Body))(t))
}

func TestFilesAsToolsSaveThemGiveTheSamePlan(test *testing.T) {
	t := singleScenario(test)
	manifest := testcluster.ConfigMaps(2) +
		manifestOf("Secret", "kept", "annotations: {teardown.dev/keep: 'true'}") + "# naïve\n"
	t.put(manifest, object{})
	digest := func(text string) string {
		p := t.planFile("-f", text)
		plan := &v1.Plan{}
		require.Zero(t, p.status(), p.output())
		require.NoError(t, protojson.Unmarshal([]byte(p.stdout.String()), plan))
		require.Equal(t, []int32{2, 1}, []int32{plan.GetCounts().GetPending(), plan.GetCounts().GetKept()})
		return plan.GetDigest()
	}
	clean := digest(manifest)
	windows := strings.ReplaceAll(manifest, "\n", "\r\n")
	require.Equal(t, clean, digest("\ufeff"+windows))
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		require.Equal(t, clean, digest(must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows))(t)))
	}
}

// nestedAliases is a few lines of YAML that stand for 10 to the power of levels values.
func nestedAliases(levels int) string {
	text := "a0: &a0 x\n"
	for i := 1; i <= levels; i++ {
		text += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	return text
}

func TestLimitsAreRefusedUnderACap(test *testing.T) {
	t := singleScenario(test)
	l := t.serve()
	const aliases = "aliases expand to more than 32 MiB"
	one := manifestOf("Secret", "a")
	longAlias := "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 900) + "]\n"
	const item = `{"metadata":{"name":"a"}}`
	longList := `{"apiVersion":"v1","kind":"PodList","items":[` + strings.Repeat(item+",", 250_000) + item + "]}"
	manyEntries := one + "a: [" + strings.Repeat("a,", 4_000_000) + "]"
	for _, c := range []struct{ name, text, want string }{
		{"request size", one + "#" + strings.Repeat("x", 64<<20), "64 MiB"},
		{"objects", longList, "more than 250000 objects"},
		{"documents", strings.Repeat("---\n#\n", 1_000_000), "more than 250000 objects"},
		{"entries in one document", manyEntries, "more than 2000000 lines and list entries"},
		{"flow depth", one + "a: " + strings.Repeat("[", 1_000_000), "max depth"},
		{"block depth", one + "a:\n" + strings.Repeat("- ", 1_000_000), "max depth"},
		{"JSON depth", strings.Repeat(`{"a":`, 1_000_000), "max depth"},
		{"nested aliases", one + nestedAliases(30), aliases},
		{"aliases of long text", one + longAlias, aliases},
		{"aliases over many documents", strings.Repeat(one+nestedAliases(4), 5000), aliases},
	} {
		p := t.planFile("-f", c.text)
		require.Equal(t, 2, p.status(), "%s: %.1000s", c.name, p.output())
		require.Contains(t, strings.Join(strings.Fields(p.output()), " "), c.want, c.name)
		code, answer := t.post(l, c.text)
		require.Contains(t, []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge}, code, c.name)
		require.Contains(t, answer, c.want, c.name)
	}

	_, answer := t.post(l, slices.Repeat([]string{one + nestedAliases(4)}, 5000)...)
	require.Contains(t, answer, aliases, "over many manifests")
	for _, spec := range []string{nestedAliases(30), longAlias} {
		require.Contains(t, strings.Join(strings.Fields(t.planFile("--spec", spec).output()), " "), aliases)
	}
	require.Zero(t, l.stop(syscall.SIGTERM))
}

func TestAReleaseThatUnpacksTooFarIsRefusedUnderACap(test *testing.T) {
	t := singleScenario(test)
	t.put(helmRecord(t, map[string]any{"manifest": strings.Repeat("#", 65<<20)}), object{})
	p := t.planFile("--spec", "targets: [{helmRelease: {name: web}}]")
	require.Equal(t, 2, p.status(), p.output())
	require.Contains(t, p.output(), "unpacks to more than 64 MiB")
}

// Every scenario looks for the canary too. This one puts it where errors might quote it.
func TestErrorsQuoteNoSecret(test *testing.T) {
	t := singleScenario(test)
	l := t.serve()
	secret := manifestOf("Secret", "a")
	broken := []string{
		secret + "data: {a: *" + canary + "}",
		secret + "data: '" + canary,
		secret + "\t" + canary,
		secret + canary + "\nb: c",
		canary,
		secret + "--- " + canary,
		`{"kind":"Secret","data":{"a":` + canary,
		"apiVersion: v1\nkind: Secret\nmetadata: [" + canary + "]",
	}
	var answers string
	for _, manifest := range broken {
		code, answer := t.post(l, manifest)
		require.Equal(t, http.StatusBadRequest, code, manifest)
		require.Equal(t, 2, t.planFile("-f", manifest).status(), manifest)
		answers += answer
	}
	for _, spec := range []string{
		secret,
		"targets: [{manifest: {stringData: {a: " + canary + "}}}]",
		"targets: '" + secret + "'",
		"targets: ['" + secret + "']",
		"a: !!int " + canary, "? {a: " + canary + "}\n: b", "~: " + canary, `{"targets":[{"object":"` + canary + `"}]}`,
	} {
		p := t.planFile("--spec", spec)
		require.Equal(t, 2, p.status(), spec)
		require.NotContains(t, p.output(), canary)
	}
	t.put(helmRecord(t, map[string]any{"manifest": broken[0]}), object{})
	require.NotZero(t, t.planFile("--spec", "targets: [{helmRelease: {name: web}}]").status())

	// kubectl apply copies a Secret's data into an annotation.
	applied := manifestOf("Secret", "applied",
		`annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData":{"a":"`+canary+`"}}'}`)
	x := t.put(applied, object{})
	code, _ := t.post(l, applied)
	require.Equal(t, http.StatusOK, code)
	require.NoError(t, t.cluster.AwaitGone(t.ctx, x.Ref))

	t.token = canary
	code, answer := t.post(l, secret)
	require.Equal(t, http.StatusUnauthorized, code)
	require.Zero(t, l.stop(syscall.SIGTERM))
	require.Empty(t, leaks(answers+answer+t.traces(), t.cluster.Token))
}
