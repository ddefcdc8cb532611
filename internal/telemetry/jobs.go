package telemetry

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

var durationBuckets = []float64{0.05, 0.25, 1, 2.5, 5, 15, 30, 60, 120, 300, 900, 3600}

type jobMetrics struct {
	ended, objects       *prometheus.CounterVec
	forced               prometheus.Counter
	duration, timeToGone prometheus.Histogram

	mu sync.Mutex
	// running holds, for each job that this server runs, when each stuck object's first attempt began.
	running map[string]map[int32]time.Time
}

func newJobMetrics(factory promauto.Factory) *jobMetrics {
	m := &jobMetrics{
		ended: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "teardown_jobs_total", Help: "Jobs that have ended, by outcome.",
		}, []string{"state"}),
		objects: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "teardown_objects_total", Help: "The objects of jobs that have ended, by outcome.",
		}, []string{"state"}),
		forced: factory.NewCounter(prometheus.CounterOpts{
			Name: "teardown_forced_objects_total",
			Help: "Objects that had a finalizer removed by a rule, in jobs that have ended.",
		}),
		duration: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "teardown_job_duration_seconds", Help: "Time from a job's acceptance to its end.", Buckets: durationBuckets,
		}),
		timeToGone: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "teardown_object_gone_seconds",
			Help:    "Time from an object's first attempt until it was seen to be gone.",
			Buckets: durationBuckets,
		}),
		running: map[string]map[int32]time.Time{},
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "teardown_jobs_running", Help: "Jobs that this server is running.",
	}, m.countRunning)
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "teardown_oldest_stuck_object_seconds",
		Help: "How long the oldest blocked object of a running job has been waited for.",
	}, m.oldestStuck)

	// A series that first appears at 1 shows no increase, and fires no alert.
	for _, state := range []v1.Job_State{v1.Job_SUCCEEDED, v1.Job_FAILED, v1.Job_REFUSED, v1.Job_CANCELLED} {
		m.ended.WithLabelValues(state.String())
	}
	m.countObjects(nil)
	return m
}

// OnEvent counts a job's event.
func (m *Metrics) OnEvent(jobID string, event *v1.Event) {
	if job := event.GetJob(); job.GetDone() {
		m.jobs.end(jobID, job)
		return
	}
	resource := event.GetResource()
	switch event.GetType() {
	case v1.Event_RESOURCE, v1.Event_BLOCKED:
		m.jobs.track(jobID, resource)
	}
	if event.GetType() == v1.Event_RESOURCE && resource.GetState() == v1.Resource_DELETED &&
		resource.GetStartTime() != nil && resource.GetEndTime() != nil {
		m.jobs.timeToGone.Observe(resource.GetEndTime().AsTime().Sub(resource.GetStartTime().AsTime()).Seconds())
	}
}

// OnHold counts a job for as long as this server runs it. One that is resumed
// may send no event while it is stuck.
func (m *Metrics) OnHold(job *v1.Job) (dropped func()) {
	m.jobs.mu.Lock()
	m.jobs.running[job.GetId()] = map[int32]time.Time{}
	m.jobs.mu.Unlock()
	m.jobs.track(job.GetId(), job.GetProblems()...)
	return func() { m.jobs.drop(job.GetId()) }
}

func (m *jobMetrics) track(jobID string, resources ...*v1.Resource) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running[jobID] == nil {
		return
	}
	for _, resource := range resources {
		if isStuck(resource) {
			m.running[jobID][resource.GetIndex()] = resource.GetStartTime().AsTime()
		} else {
			delete(m.running[jobID], resource.GetIndex())
		}
	}
}

func isStuck(resource *v1.Resource) bool {
	switch resource.GetState() {
	case v1.Resource_PENDING, v1.Resource_DELETING, v1.Resource_TIMED_OUT:
		return len(resource.GetBlockers()) > 0 && resource.GetStartTime() != nil
	default:
		return false
	}
}

func (m *jobMetrics) end(jobID string, job *v1.Job) {
	m.ended.WithLabelValues(job.GetState().String()).Inc()
	m.duration.Observe(job.GetEndTime().AsTime().Sub(job.GetCreateTime().AsTime()).Seconds())
	m.countObjects(job.GetCounts())
	m.drop(jobID)
}

func (m *jobMetrics) drop(jobID string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.running, jobID)
}

// countObjects waits for a job's end because an object can change its outcome:
// one that timed out may still go.
func (m *jobMetrics) countObjects(counts *v1.Counts) {
	for state, count := range map[v1.Resource_State]int32{
		v1.Resource_DELETING:   counts.GetDeleting(),
		v1.Resource_DELETED:    counts.GetDeleted(),
		v1.Resource_ABSENT:     counts.GetAbsent(),
		v1.Resource_KEPT:       counts.GetKept(),
		v1.Resource_TIMED_OUT:  counts.GetTimedOut(),
		v1.Resource_FAILED:     counts.GetFailed(),
		v1.Resource_UNVERIFIED: counts.GetUnverified(),
		v1.Resource_RECREATED:  counts.GetRecreated(),
		v1.Resource_SKIPPED:    counts.GetSkipped(),
	} {
		m.objects.WithLabelValues(state.String()).Add(float64(count))
	}
	m.forced.Add(float64(counts.GetForced()))
}

func (m *jobMetrics) countRunning() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return float64(len(m.running))
}

func (m *jobMetrics) oldestStuck() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	var oldest time.Duration
	now := time.Now()
	for _, stuck := range m.running {
		for _, since := range stuck {
			oldest = max(oldest, now.Sub(since))
		}
	}
	return oldest.Seconds()
}
