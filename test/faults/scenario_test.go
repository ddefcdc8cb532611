//go:build linux

package faults

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

// jobID names every scenario's job. Each has a store of its own.
const jobID = "trial"

// maxLeaseWaits bounds the kills of one job on a host with leases.
const maxLeaseWaits = 4

// scenario is one job, and what is done to it.
type scenario struct {
	*testing.T
	fixture
	ctx      context.Context
	cluster  *testcluster.Cluster
	proxy    *testcluster.Proxy
	random   *rand.Rand
	dir      string
	gate     *object
	hostType hostType
	host     host

	// hasOtherJob says that the test runs another job over the same objects.
	hasOtherJob bool
	// kills is how many of the job's processes may be stopped, with signal. Set both before start.
	kills  int
	signal syscall.Signal
	// releasedRuns is how many of the job's first processes run the last release's binaries.
	releasedRuns int
	// faults are what the proxy does to requests, apart from kills.
	faults atomic.Pointer[[]testcluster.Middleware]
	// newToken, once set, is what a client of teardownd sends instead.
	newToken atomic.Pointer[string]
	// killRandom is the random source of the goroutine that runs the job.
	killRandom *rand.Rand
	result     chan error
	report     report

	mu        sync.Mutex
	processes []*process
	// killers has one for each process that ran the job, and killer is the latest.
	killers []*killer
	killer  *killer
	// startTimes are when each of those processes started.
	startTimes []time.Time
}

// report is what teardown says of a job.
type report struct {
	job       *v1.Job
	resources []*v1.Resource
	// events were read at the end, and streamed while the job ran.
	events, streamed []*v1.Event
}

// onEveryHost runs a test side by side on each host, with each round's seed.
func onEveryHost(t *testing.T, test func(*testing.T, hostType, uint64)) {
	t.Parallel()
	for _, h := range hostTypes {
		for round := range *rounds {
			seed := *firstSeed + uint64(round)
			t.Run(fmt.Sprintf("%s/seed=%d", h.name, seed), func(t *testing.T) {
				t.Parallel()
				test(t, h, seed)
			})
		}
	}
}

// singleScenario is for a fault that does not depend on the host.
func singleScenario(t *testing.T, parts ...part) *scenario {
	t.Parallel()
	return newScenario(t, shared, onBolt, *firstSeed, parts...)
}

func newScenario(test *testing.T, cluster *testcluster.Cluster, h hostType, seed uint64, parts ...part) *scenario {
	h.require(test)
	ctx, cancel := context.WithTimeout(test.Context(), 15*time.Minute)
	// One seed gives each test and host a different scenario.
	stream := uint64(crc32.ChecksumIEEE([]byte(test.Name())))
	t := &scenario{
		T: test, ctx: ctx, cluster: cluster, hostType: h, dir: test.TempDir(), signal: syscall.SIGKILL,
		random: rand.New(rand.NewPCG(seed, stream)), killRandom: rand.New(rand.NewPCG(seed, stream+1)),
	}
	t.user = testcluster.AdminUser
	t.token = cluster.Token
	t.namespaces = []string{must(cluster.NewNamespace(ctx, "trial"))(t)}
	t.spec = &v1.Spec{Namespace: t.namespaces[0]}
	t.proxy = must(cluster.StartProxy())(t)
	t.setFaults()
	for _, add := range parts {
		add(t)
	}
	t.host = h.open(t)
	t.finalizeSlowly()
	t.Cleanup(func() {
		cancel()
		if t.result != nil {
			<-t.result //nolint:errcheck // The test has ended, and only waits for the job's goroutine.
		}
		for _, p := range t.allProcesses() {
			p.status()
		}
		processes := t.allProcesses()
		if t.Failed() && len(processes) > 0 {
			t.Logf("the last of %d processes said:\n%.3000s", len(processes), processes[len(processes)-1].stderr.String())
		}
		require.NoError(t, t.proxy.Stop())
	})
	return t
}

func (t *scenario) await(what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.ctx, 5*time.Minute)
	defer cancel()
	require.NoError(t, testcluster.Await(ctx, what, func(context.Context) (bool, error) { return holds(), nil }))
}

func (t *scenario) write(name string, data []byte) string {
	path := filepath.Join(t.dir, name)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// spawn starts a process that nothing kills before the test ends.
func (t *scenario) spawn(env []string, program string, args ...string) (*process, error) {
	p, err := spawn(t.ctx, env, program, args...)
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.processes = append(t.processes, p)
	}
	return p, err
}

func (t *scenario) allProcesses() []*process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.processes)
}

// startNext starts the next process to run the job. Its killer is disabled once no kills are left.
func (t *scenario) startNext(env []string, program string, args ...string) (*process, *killer, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := newKiller(t.killRandom, t.signal)
	waitsForLease := t.hostType.usesLeases && t.signal == syscall.SIGKILL
	if len(t.startTimes) >= t.kills || waitsForLease && len(t.startTimes) >= maxLeaseWaits {
		k.killPoint = never
		k.parallel = true
	}
	if len(t.startTimes) < t.releasedRuns {
		program = filepath.Join(releasedPrograms, filepath.Base(program))
	}
	t.startTimes = append(t.startTimes, time.Now())
	t.proxy.Use(t.applyFaults, k.intercept)
	p, err := spawn(t.ctx, env, program, args...)
	if err != nil {
		return nil, nil, err
	}
	k.attach(p)
	t.processes = append(t.processes, p)
	t.killers = append(t.killers, k)
	t.killer = k
	return p, k, nil
}

// restart kills the job's process, and calls meanwhile before the next one starts.
func (t *scenario) restart(meanwhile func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.killer.kill()
	meanwhile()
}

// killed counts the processes that a killer really ended, by kill point.
func (t *scenario) killed() map[killPoint]int {
	counts := map[killPoint]int{}
	for _, k := range t.killers {
		if k.fired.Load() && (k.process.status() == -1 || k.signal != syscall.SIGKILL) {
			counts[k.killPoint]++
		}
	}
	return counts
}

// start runs the job in the background.
func (t *scenario) start() {
	t.result = make(chan error, 1)
	go func() {
		defer close(t.result)
		t.result <- t.host.run()
	}()
}

// end waits for the job, and gathers the evidence.
func (t *scenario) end() *evidence {
	t.Helper()
	require.NoError(t, <-t.result)
	e := &evidence{
		fixture:     t.fixture,
		report:      t.report,
		startTimes:  t.startTimes,
		hasOtherJob: t.hasOtherJob,
		live:        map[types.UID]metav1.Object{},
	}
	refs := []testcluster.Ref{t.hook}
	for _, x := range t.objects {
		refs = append(refs, x.Ref)
	}
	for _, r := range e.resources {
		refs = append(refs, refOf(r))
	}
	read := map[testcluster.Ref]bool{{}: true}
	for _, ref := range refs {
		if !read[ref.Named()] {
			if live, err := t.cluster.Get(t.ctx, ref); !apierrors.IsNotFound(err) {
				require.NoError(t, err)
				e.live[live.GetUID()] = live
			}
		}
		read[ref.Named()] = true
	}
	e.audit = slices.DeleteFunc(must(t.cluster.Audit())(t), func(a testcluster.AuditEntry) bool {
		ours := slices.Contains(t.namespaces, a.Object.Namespace) || a.Object.Name == "widgets."+t.group()
		return a.DryRun || !ours
	})
	e.traces = t.traces()
	return e
}

// traces is all that teardown has printed, stored or reported.
func (t *scenario) traces() string {
	var all strings.Builder
	for _, p := range t.allProcesses() {
		all.WriteString(p.output())
	}
	for _, event := range t.report.events {
		all.WriteString(protojson.Format(event))
	}
	return all.String() + t.host.stored()
}

// requirePromises waits for the job, and checks what must hold whatever went wrong.
func (t *scenario) requirePromises() *evidence {
	t.Helper()
	e := t.end()
	t.requireNone(e, e.brokenPromises())
	return e
}

// requireCompletion also checks that the job did all that could be done, as it must
// when every fault is temporary.
func (t *scenario) requireCompletion() *evidence {
	t.Helper()
	e := t.end()
	t.requireNone(e, append(e.brokenPromises(), e.unfinished()...))
	return e
}

func (t *scenario) requireNone(e *evidence, violations []string) {
	t.Helper()
	if len(violations) == 0 {
		return
	}
	var history strings.Builder
	for _, x := range e.objects {
		if slices.ContainsFunc(violations, func(b string) bool { return strings.Contains(b, x.String()+" ") }) {
			history.WriteString(e.history(x))
		}
	}
	t.Fatalf("%s\n\nthe job is %s after %d lives: %s\n%.8000s",
		strings.Join(violations, "\n"), e.job.GetState(), len(t.startTimes), e.job.GetMessage(), history.String())
}

func refOf(r *v1.Resource) testcluster.Ref {
	return testcluster.Ref{
		APIVersion: r.GetApiVersion(),
		Kind:       r.GetKind(),
		Namespace:  r.GetNamespace(),
		Name:       r.GetName(),
		UID:        types.UID(r.GetUid()),
	}
}
