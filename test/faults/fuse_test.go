//go:build linux

package faults

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"teardown.dev/teardown/test/testcluster"
)

// moment is when a fuse stops its process.
type moment string

const (
	// beforeChange leaves an intent that was recorded, and not carried out.
	beforeChange moment = "before a change"
	// afterChange leaves a change that was made, and whose result is not recorded.
	afterChange moment = "after a change"
	// soonAfterChange aims at the commit that follows a change.
	soonAfterChange moment = "soon after a change"
	atRequest       moment = "at a request"
	atRandom        moment = "at a random time"
	never           moment = "never"
)

// fuse ends one life of a process.
type fuse struct {
	moment moment
	signal syscall.Signal
	// count is how many changes or requests pass first.
	count atomic.Int64
	delay time.Duration
	// queue, unless parallel, lets one change through at a time. A life then
	// makes only a few, so that a job has many lives and each step gets its kill.
	queue    sync.Mutex
	parallel bool

	// lit is closed once process is set.
	lit     chan struct{}
	process *process
	blown   atomic.Bool
}

func newFuse(random *rand.Rand, signal syscall.Signal) *fuse {
	moments := []moment{beforeChange, beforeChange, afterChange, afterChange, afterChange, soonAfterChange, atRequest, atRandom}
	f := &fuse{moment: moments[random.IntN(len(moments))], signal: signal, parallel: random.IntN(12) == 0, lit: make(chan struct{})}
	switch f.moment {
	case beforeChange:
		f.count.Store(random.Int64N(2))
	case soonAfterChange:
		f.delay = time.Duration(random.Int64N(int64(80 * time.Millisecond)))
	case atRequest:
		f.count.Store(random.Int64N(80))
	case atRandom:
		f.delay = time.Duration(random.Int64N(int64(time.Second)))
	}
	return f
}

func (f *fuse) light(p *process) {
	f.process = p
	close(f.lit)
	if f.moment == atRandom {
		time.AfterFunc(f.delay, f.blow)
	}
}

func (f *fuse) blow() {
	<-f.lit
	if f.process.life.Err() == nil && !f.blown.Swap(true) {
		f.process.stop(f.signal)
	}
}

func (f *fuse) due() bool { return f.count.Add(-1) == -1 }

func (f *fuse) burn(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if f.moment == atRequest && f.due() {
		f.blow()
	}
	if !isChange(r) {
		next.ServeHTTP(w, r)
		return
	}
	buffer(r)
	if !f.parallel {
		f.queue.Lock()
		defer f.queue.Unlock()
	}
	switch {
	case f.blown.Load():
	case f.moment == beforeChange && f.due():
		f.blow()
	case f.moment == afterChange:
		answer := httptest.NewRecorder()
		// A refusal changed nothing, and a kill there would come again in the next life.
		next.ServeHTTP(answer, r)
		if answer.Code >= http.StatusMultipleChoices || !f.due() {
			replay(w, answer)
			return
		}
		f.blow()
	default:
		next.ServeHTTP(w, r)
		if f.moment == soonAfterChange && f.due() {
			time.AfterFunc(f.delay, f.blow)
		}
		return
	}
	panic(http.ErrAbortHandler)
}

// isChange tells a write from a read. Reviews are reads that use POST.
func isChange(r *http.Request) bool {
	request := testcluster.ParseRequest(r)
	return r.Method != http.MethodGet && request.Verb != testcluster.DryRun && !strings.HasSuffix(request.Resource, "reviews")
}

// buffer reads a request's body, so that it can be forwarded after a wait.
func buffer(r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
}

func replay(w http.ResponseWriter, answer *httptest.ResponseRecorder) {
	w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
	w.Header()["Retry-After"] = answer.Header()["Retry-After"]
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w) // The client may be dead.
}
