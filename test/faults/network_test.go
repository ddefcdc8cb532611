//go:build linux

package faults

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/test/testcluster"
)

var (
	deletes = testcluster.Request{Verb: "delete"}
	lists   = testcluster.Request{Verb: "list"}
	watches = testcluster.Request{Verb: "watch"}
)

// setFaults replaces the proxy's faults. The first is outermost.
func (t *scenario) setFaults(faults ...testcluster.Middleware) { t.faults.Store(&faults) }

func (t *scenario) applyFaults(w http.ResponseWriter, r *http.Request, next http.Handler) {
	for _, fault := range slices.Backward(*t.faults.Load()) {
		inner := next
		next = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fault(w, r, inner) })
	}
	next.ServeHTTP(w, r)
}

// mustApply fails the test if a fault is never applied.
func (t *scenario) mustApply(fault testcluster.Middleware) testcluster.Middleware {
	var hit atomic.Bool
	t.Cleanup(func() { require.True(t, hit.Load() || t.Failed(), "a fault never struck") })
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		hit.Store(true)
		fault(w, r, next)
	}
}

// sometimes applies one of the faults to one request in n, at random.
func (t *scenario) sometimes(n int, faults ...testcluster.Middleware) testcluster.Middleware {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(t.random.Uint64(), 0))
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		pick := random.IntN(n * len(faults))
		mu.Unlock()
		if pick < len(faults) {
			faults[pick](w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

func onChanges(fault testcluster.Middleware) testcluster.Middleware {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if isChange(r) {
			fault(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

// once runs a function just before the first request that reaches it, and holds the others meanwhile.
func once(do func()) testcluster.Middleware {
	do = sync.OnceFunc(do)
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		buffer(r)
		do()
		next.ServeHTTP(w, r)
	}
}

// after applies a fault once n requests have passed.
func after(n int, fault testcluster.Middleware) testcluster.Middleware {
	var mu sync.Mutex
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		n--
		passes := n >= 0
		mu.Unlock()
		if passes {
			next.ServeHTTP(w, r)
		} else {
			fault(w, r, next)
		}
	}
}

// delayBy slows requests, so that something else can happen while they are under way.
func delayBy(d time.Duration) testcluster.Middleware {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		buffer(r)
		time.Sleep(d)
		next.ServeHTTP(w, r)
	}
}

func TestErrorsCutsAndLostAnswersBetweenKills(t *testing.T) {
	onEveryHost(t, func(test *testing.T, h hostType, seed uint64) {
		t := newScenario(test, shared, h, seed, trees, ordered, workload, helmRelease)
		t.setFaults(
			t.sometimes(12, testcluster.Status(500, 0), testcluster.Status(502, 0),
				testcluster.Status(503, 0), testcluster.Status(504, 0), testcluster.Status(429, 0)),
			t.sometimes(150, testcluster.Cut()),
			onChanges(t.sometimes(4, testcluster.LoseAnswer(), testcluster.Status(500, 0))),
		)
		t.kills = 3
		t.start()
		t.requireCompletion()
	})
}

func TestF36ThrottlingIsWaitedOut(test *testing.T) {
	t := singleScenario(test, trees)
	t.setFaults(testcluster.Every(3, t.mustApply(testcluster.Status(http.StatusTooManyRequests, 1))))
	t.start()
	for _, event := range t.requireCompletion().events {
		require.NotEqual(t, v1.Resource_TIMED_OUT, event.GetResource().GetState())
	}
}

func TestF36ThrottlingIsNotCalledStuck(test *testing.T) {
	t := singleScenario(test)
	x := t.put(manifestOf("ConfigMap", "throttled"), object{named: true})
	t.spec.ResourceTimeout = "3s"
	t.setFaults(testcluster.When(deletes, testcluster.Status(http.StatusTooManyRequests, 1)))
	t.start()
	r := t.requirePromises().resource(x.Ref)
	require.NotEmpty(t, r.GetBlockers())
	require.Equal(t, v1.Blocker_THROTTLED, r.GetBlockers()[0].GetType(), r.GetReason())
	require.LessOrEqual(t, t.proxy.Count(deletes), 5, "Retry-After asks for a second between attempts")
}

func TestEveryChangeGoesWrongOnce(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]testcluster.Middleware{
		"its answer is lost": testcluster.LoseAnswer(),
		"it fails":           testcluster.Status(http.StatusServiceUnavailable, 0),
	} {
		t.Run(name, func(test *testing.T) {
			t := singleScenario(test, trees, forced, helmRelease, namespaceToDelete)
			var seen sync.Map
			t.setFaults(onChanges(t.mustApply(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if _, again := seen.LoadOrStore(r.Method+r.URL.Path, true); again {
					next.ServeHTTP(w, r)
				} else {
					fault(w, r, next)
				}
			})))
			t.start()
			t.requireCompletion()
		})
	}
}

func TestHungRequests(test *testing.T) {
	t := singleScenario(test, trees, gated)
	t.start()
	t.awaitGate()
	t.setFaults(
		testcluster.When(deletes, testcluster.First(1, t.mustApply(testcluster.Hang()))),
		testcluster.When(testcluster.Request{Verb: "get", Resource: "namespaces"}, testcluster.First(1, testcluster.Hang())),
	)
	t.openGate()
	t.requireCompletion()
}

func TestAHungListOrWatch(test *testing.T) {
	t := singleScenario(test, ordered)
	t.spec.ResourceTimeout = "20s"
	t.setFaults(
		testcluster.When(testcluster.Request{Verb: "list", Resource: "configmaps"},
			testcluster.First(1, t.mustApply(testcluster.Hang()))),
		testcluster.When(watches, testcluster.First(1, t.mustApply(testcluster.Hang()))),
	)
	t.start()
	t.requireCompletion()
}

func TestSilentWatches(test *testing.T) {
	t := singleScenario(test, ordered)
	t.spec.ResourceTimeout = "8s"
	t.setFaults(testcluster.When(watches, t.mustApply(testcluster.DropWatchEvents())))
	t.start()
	t.requireCompletion()
}

// failWatch answers as the API server does when a watch has opened and cannot go on: with an event, not a status.
func failWatch(code int, reason metav1.StatusReason) testcluster.Middleware {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "application/json")
		// The client may have left.
		_, _ = fmt.Fprintf(w, `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1",`+
			`"status":"Failure","reason":%q,"code":%d}}`+"\n", reason, code)
	}
}

func TestWatchesThatAlwaysFailAreReplacedByPolling(t *testing.T) {
	for name, fault := range map[string]testcluster.Middleware{
		"with an error event": failWatch(http.StatusInternalServerError, metav1.StatusReasonInternalError),
		"by closing at once": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Content-Type", "application/json")
		},
		"by closing after a slow start": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			time.Sleep(1100 * time.Millisecond)
			w.Header().Set("Content-Type", "application/json")
		},
	} {
		t.Run(name, func(test *testing.T) {
			t := singleScenario(test, ordered)
			// The read at an object's deadline must not be what ends the job.
			t.spec.ResourceTimeout = "1h"
			t.setFaults(testcluster.When(watches, t.mustApply(fault)))
			t.start()
			t.requireCompletion()
		})
	}
}

func TestExpiredWatchesAndListPages(test *testing.T) {
	t := singleScenario(test, trees, ordered)
	expirePage := testcluster.First(4, t.mustApply(testcluster.Status(http.StatusGone, 0)))
	expireWatch := failWatch(http.StatusGone, metav1.StatusReasonExpired)
	t.setFaults(
		testcluster.When(watches, testcluster.First(4, t.mustApply(expireWatch))),
		testcluster.When(lists, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			// An API server may give fewer items than were asked for.
			query := r.URL.Query()
			query.Set("limit", "5")
			r.URL.RawQuery = query.Encode()
			if query.Has("continue") {
				expirePage(w, r, next)
			} else {
				next.ServeHTTP(w, r)
			}
		}),
	)
	t.start()
	t.requireCompletion()
}

// loseGroup answers as the API server does when a group's APIService is down.
func loseGroup(group string) testcluster.Middleware {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case strings.HasPrefix(r.URL.Path, "/apis/"+group+"/"):
			http.Error(w, "service unavailable", http.StatusServiceUnavailable)
		case r.URL.Path == "/apis":
			answer := httptest.NewRecorder()
			var groups discoveryv2.APIGroupDiscoveryList
			r.Header.Set("Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
			r.Header.Del("Accept-Encoding")
			r.Header.Del("If-None-Match")
			next.ServeHTTP(answer, r)
			if json.NewDecoder(answer.Body).Decode(&groups) != nil {
				panic(http.ErrAbortHandler)
			}
			for i := range groups.Items {
				if groups.Items[i].Name == group {
					groups.Items[i].Versions = []discoveryv2.APIVersionDiscovery{
						{Version: "v1", Freshness: discoveryv2.DiscoveryFreshnessStale},
					}
				}
			}
			_ = json.NewEncoder(answer.Body).Encode(groups) // Writing to a buffer cannot fail.
			replay(w, answer)
		default:
			next.ServeHTTP(w, r)
		}
	}
}

func TestAGroupThatDropsOutOfDiscoveryIsNotGone(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before planning", "while the job runs"} {
		t.Run(when, func(test *testing.T) {
			t := singleScenario(test, gated)
			t.put(testcluster.WidgetCRD(t.group()), object{})
			widget := t.put(strings.Replace(t.widget("one"), "name:", "labels: {part: tree}, name:", 1), object{named: true})
			other := t.put(manifestOf("ConfigMap", "other", "labels: {part: tree}"), object{named: true})
			t.spec.ResourceTimeout = "10s"
			fault := t.mustApply(loseGroup(t.group()))
			if when == "before planning" {
				t.setFaults(fault)
			}
			t.start()
			t.awaitGate()
			t.setFaults(fault)
			t.openGate()

			e := t.requirePromises()
			require.Equal(t, v1.Job_FAILED, e.job.GetState())
			require.Contains(t, e.live, widget.UID)
			require.NotContains(t, e.live, other.UID, e.history(other))
		})
	}
}

func TestAWebhookThatDeniesWith404(test *testing.T) {
	t := singleScenario(test, trees)
	denied := t.put(manifestOf("ServiceAccount", "denied"), object{named: true, obstacle: "it is not here"})
	webhook := must(t.cluster.StartWebhook(testcluster.WebhookOptions{}))(t)
	coverage := testcluster.Coverage{Resources: "serviceaccounts", Namespace: t.namespaces[0]}
	t.put(webhook.Configuration(t.namespaces[0], coverage), object{})
	require.NoError(t, webhook.AwaitAdmission(t.ctx, denied.Ref))
	webhook.Decide(testcluster.Deny(http.StatusNotFound, "it is not here"))
	t.start()
	require.Equal(t, v1.Resource_FAILED, t.requireCompletion().resource(denied.Ref).GetState())
}
