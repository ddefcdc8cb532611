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

// jobID names every trial's job. Each has a store of its own.
const jobID = "trial"

// mostLeaseWaits bounds the kills of one job on a host with leases.
const mostLeaseWaits = 4

// trial is one job, and what is done to it.
type trial struct {
	*testing.T
	scene
	ctx     context.Context
	cluster *testcluster.Cluster
	proxy   *testcluster.Proxy
	random  *rand.Rand
	dir     string
	gate    *thing
	hosting hosting
	host    host

	// rivals says that the test runs another job over the same objects.
	rivals bool
	// kills is how many lives may be ended, with signal. Set both before begin.
	kills  int
	signal syscall.Signal
	// releasedLives is how many of the first lives are those of the last release.
	releasedLives int
	// weather is what the proxy does to requests besides.
	weather atomic.Pointer[[]testcluster.Middleware]
	// newToken, once set, is what a client of teardownd sends instead.
	newToken atomic.Pointer[string]
	// dice are for the goroutine that runs the job.
	dice   *rand.Rand
	result chan error
	report report

	mu        sync.Mutex
	processes []*process
	// fuses has one for each life of the job, and fuse is the latest.
	fuses []*fuse
	fuse  *fuse
	// births are when each life of the job began.
	births []time.Time
}

// report is what teardown says of a job.
type report struct {
	job       *v1.Job
	resources []*v1.Resource
	// events were read at the end, and streamed while the job ran.
	events, streamed []*v1.Event
}

// onEveryHost runs a test side by side on each host, with each round's seed.
func onEveryHost(t *testing.T, test func(*testing.T, hosting, uint64)) {
	t.Parallel()
	for _, h := range hostings {
		for round := range *rounds {
			seed := *firstSeed + uint64(round)
			t.Run(fmt.Sprintf("%s/seed=%d", h.name, seed), func(t *testing.T) {
				t.Parallel()
				test(t, h, seed)
			})
		}
	}
}

// soleTrial is for a fault that does not depend on the host.
func soleTrial(t *testing.T, parts ...part) *trial {
	t.Parallel()
	return newTrial(t, shared, onBolt, *firstSeed, parts...)
}

func newTrial(test *testing.T, cluster *testcluster.Cluster, h hosting, seed uint64, parts ...part) *trial {
	h.require(test)
	ctx, cancel := context.WithTimeout(test.Context(), 15*time.Minute)
	// One seed gives each test and host a different trial.
	stream := uint64(crc32.ChecksumIEEE([]byte(test.Name())))
	t := &trial{
		T: test, ctx: ctx, cluster: cluster, hosting: h, dir: test.TempDir(), signal: syscall.SIGKILL,
		random: rand.New(rand.NewPCG(seed, stream)), dice: rand.New(rand.NewPCG(seed, stream+1)),
	}
	t.user, t.token = testcluster.AdminUser, cluster.Token
	t.namespaces = []string{must(cluster.NewNamespace(ctx, "trial"))(t)}
	t.spec = &v1.Spec{Namespace: t.namespaces[0]}
	t.proxy = must(cluster.StartProxy())(t)
	t.setWeather()
	for _, add := range parts {
		add(t)
	}
	t.host = h.open(t)
	t.finalizeSlowly()
	t.Cleanup(func() {
		cancel()
		if t.result != nil {
			<-t.result
		}
		for _, p := range t.lives() {
			p.status()
		}
		if lives := t.lives(); t.Failed() && len(lives) > 0 {
			t.Logf("the last of %d processes said:\n%.3000s", len(lives), lives[len(lives)-1].stderr.String())
		}
		require.NoError(t, t.proxy.Stop())
	})
	return t
}

func (t *trial) await(what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.ctx, 5*time.Minute)
	defer cancel()
	require.NoError(t, testcluster.Await(ctx, what, func(context.Context) (bool, error) { return holds(), nil }))
}

func (t *trial) write(name string, data []byte) string {
	path := filepath.Join(t.dir, name)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// spawn starts a process that nothing kills before the test ends.
func (t *trial) spawn(env []string, program string, args ...string) (*process, error) {
	p, err := spawn(t.ctx, env, program, args...)
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.processes = append(t.processes, p)
	}
	return p, err
}

func (t *trial) lives() []*process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.processes)
}

// revive starts the job's next life, with a fuse that burns while kills are left.
func (t *trial) revive(env []string, program string, args ...string) (*process, *fuse, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := newFuse(t.dice, t.signal)
	if len(t.births) >= t.kills || t.hosting.leases && t.signal == syscall.SIGKILL && len(t.births) >= mostLeaseWaits {
		f.moment, f.parallel = never, true
	}
	if len(t.births) < t.releasedLives {
		program = filepath.Join(releasedPrograms, filepath.Base(program))
	}
	t.births = append(t.births, time.Now())
	t.proxy.Use(t.blowWeather, f.burn)
	p, err := spawn(t.ctx, env, program, args...)
	if err != nil {
		return nil, nil, err
	}
	f.light(p)
	t.processes, t.fuses, t.fuse = append(t.processes, p), append(t.fuses, f), f
	return p, f, nil
}

// restart kills the job's process, and does something before its next life.
func (t *trial) restart(meanwhile func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fuse.blow()
	meanwhile()
}

// killed counts the processes that a fuse really ended, by moment.
func (t *trial) killed() map[moment]int {
	counts := map[moment]int{}
	for _, f := range t.fuses {
		if f.blown.Load() && (f.process.status() == -1 || f.signal != syscall.SIGKILL) {
			counts[f.moment]++
		}
	}
	return counts
}

// begin runs the job beside the test.
func (t *trial) begin() {
	t.result = make(chan error, 1)
	go func() {
		defer close(t.result)
		t.result <- t.host.run()
	}()
}

// end waits for the job, and gathers the evidence.
func (t *trial) end() *evidence {
	t.Helper()
	require.NoError(t, <-t.result)
	e := &evidence{scene: t.scene, report: t.report, births: t.births, rivals: t.rivals, live: map[types.UID]metav1.Object{}}
	refs := []testcluster.Ref{t.hook}
	for _, x := range t.things {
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
		return a.DryRun || !slices.Contains(t.namespaces, a.Object.Namespace) && a.Object.Name != "widgets."+t.group()
	})
	e.traces = t.traces()
	return e
}

// traces is all that teardown has printed, stored or reported.
func (t *trial) traces() string {
	var all strings.Builder
	for _, p := range t.lives() {
		all.WriteString(p.output())
	}
	for _, event := range t.report.events {
		all.WriteString(protojson.Format(event))
	}
	return all.String() + t.host.stored()
}

// keepsPromises waits for the job, and checks what must hold whatever went wrong.
func (t *trial) keepsPromises() *evidence {
	t.Helper()
	e := t.end()
	t.requireNone(e, e.broken())
	return e
}

// completes also checks that the job did all that could be done, as it must
// when every fault passes.
func (t *trial) completes() *evidence {
	t.Helper()
	e := t.end()
	t.requireNone(e, append(e.broken(), e.undone()...))
	return e
}

func (t *trial) requireNone(e *evidence, breaches []string) {
	t.Helper()
	if len(breaches) == 0 {
		return
	}
	var story strings.Builder
	for _, x := range e.things {
		if slices.ContainsFunc(breaches, func(b string) bool { return strings.Contains(b, x.String()+" ") }) {
			story.WriteString(e.story(x))
		}
	}
	t.Fatalf("%s\n\nthe job is %s after %d lives: %s\n%.8000s", strings.Join(breaches, "\n"), e.job.GetState(), len(t.births), e.job.GetMessage(), story.String())
}

func refOf(r *v1.Resource) testcluster.Ref {
	return testcluster.Ref{APIVersion: r.GetApiVersion(), Kind: r.GetKind(), Namespace: r.GetNamespace(), Name: r.GetName(), UID: types.UID(r.GetUid())}
}
