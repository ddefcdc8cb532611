package store

import (
	"errors"
	"fmt"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// Change is one atomic step forward for a job.
type Change struct {
	// Record replaces the job's record.
	Record *storev1.Record
	// Graph is set once, with the plan.
	Graph *storev1.Graph
	// Steps replace those with the same resource index, and are sorted by it. A
	// job's indexes count from 0, with no gaps.
	Steps []*storev1.Step
	// Events continue the job's sequence, up to Record.Sequence.
	Events []*v1.Event
}

// Check reports a change that does not continue a job from its last event.
func (c Change) Check(id string, last int64) error {
	if id == "" {
		return errors.New("a job needs an ID")
	}
	if got := c.Record.GetJob().GetId(); got != id {
		return fmt.Errorf("the change has the record of job %q", got)
	}
	for _, event := range c.Events {
		if event.GetSequence() != last+1 {
			return fmt.Errorf("event %d does not follow event %d", event.GetSequence(), last)
		}
		last++
	}
	if got := c.Record.GetSequence(); got != last {
		return fmt.Errorf("the record is at event %d, but the last event is %d", got, last)
	}
	return nil
}
