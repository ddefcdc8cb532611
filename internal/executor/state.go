package executor

import (
	"crypto/sha256"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime/schema"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/internal/diagnose"
	"teardown.dev/teardown/internal/kube"
	"teardown.dev/teardown/internal/snapshot"
	"teardown.dev/teardown/internal/spec"
)

// Stored is what the store holds of a job. A job that has no plan yet has no graph and no steps.
type Stored struct {
	Record *storev1.Record
	Spec   *v1.Spec
	Graph  *storev1.Graph
	// Steps become the state's own.
	Steps []*storev1.Step
}

// State is one job in memory.
type State struct {
	record *storev1.Record
	job    *v1.Job
	spec   *v1.Spec
	rules  *spec.Rules
	graph  *storev1.Graph
	// catalog is what the cluster served when it was last read. It is nil until the job has connected.
	catalog *snapshot.Catalog

	stage stage
	// end is set once the job's outcome is certain.
	end *ending
	// outage is why the cluster last could not be read.
	outage error
	// pendingTasks counts the work, other than that of active items, which the job must not end before.
	pendingTasks int

	inventory
	order        order
	lanes        lanes
	left         leftObjects
	reads        reads
	scopes       scopes
	verification verification
	detaches     detaches
	diagnosis    diagnosis
	problems     problems
	journal      journal
	timers       timers

	// now is the time of the event in hand, and effects are what it has led to so far.
	now     time.Time
	effects []Effect
	// random is seeded by the job's UID, so that the same events always give the same effects.
	random *rand.Rand
}

// stage is how far the job itself has come. It only moves forward.
type stage int

const (
	// connecting lasts until the cluster has answered, and a new job has its plan.
	connecting stage = iota
	// catchingUp is a resumed job's first read. No item gets a turn before it.
	catchingUp
	running
	// outOfTime follows the job's deadline. Nothing starts, and what was asked is read once more.
	outOfTime
	// stopping takes in the answers to the requests that are still under way, and makes no more.
	stopping
	// closing restores or checks the managers that the job has stopped, and stores the outcome.
	closing
)

// ending is a job's final state and message.
type ending struct {
	state   v1.Job_State
	message string
}

// New returns the state of a job that is not running yet. Its first event is Started, Cancelled or Aborted.
func New(stored Stored) (*State, error) {
	rules, err := spec.CompileRules(stored.Spec)
	if err != nil {
		return nil, err
	}
	s := &State{
		record: proto.CloneOf(stored.Record),
		spec:   stored.Spec,
		rules:  rules,
		random: rand.New(rand.NewChaCha8(sha256.Sum256([]byte(stored.Record.GetUid())))),

		byUID: map[string]*object{},
		byRef: map[snapshot.Ref]*object{},
		lanes: lanes{byKind: map[schema.GroupKind]*lane{}},
		left: leftObjects{
			leftTo:    map[*object][]*object{},
			preceding: map[*item]map[*item]bool{},
			latest:    map[postponementKey]*postponement{},
		},
		reads:     reads{scans: map[string]check{}},
		scopes:    scopes{byKey: map[snapshot.Scope]*scope{}, watches: map[schema.GroupKind]int{}},
		detaches:  detaches{pending: map[*object]bool{}},
		diagnosis: diagnosis{waits: map[*item]*wait{}},
		problems:  problems{of: map[*item]*diagnose.Problem{}},
	}
	s.job = s.record.GetJob()
	if s.job.GetState() == v1.Job_RUNNING {
		s.load(stored.Graph, stored.Steps)
	}
	return s, nil
}

// backoff returns how long to wait before another attempt, after this many have failed.
func (s *State) backoff(err error, failures int) time.Duration {
	least := kube.Backoff(err, failures)
	return least + time.Duration(float64(least)*kube.Jitter*s.random.Float64())
}
