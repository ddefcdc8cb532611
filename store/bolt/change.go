package bolt

import (
	"errors"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/store"
)

// How full to leave pages. Events are only appended; steps grow a little as
// they gain times and reasons.
const (
	eventsFill = 1.0
	stepsFill  = 0.75
)

// encodedChange is a store.Change that has been checked and encoded.
type encodedChange struct {
	record                        *storev1.Record
	recordData                    []byte
	request, graph, steps, events []entry
}

// encodeChange checks that a change continues a job from its last event.
func encodeChange(id string, last int64, change store.Change) (*encodedChange, error) {
	if err := change.Check(id, last); err != nil {
		return nil, err
	}
	c := &encodedChange{record: change.Record}
	var recordErr, graphErr, stepsErr, eventsErr error
	c.recordData, recordErr = proto.Marshal(change.Record)
	if change.Graph != nil {
		c.graph, graphErr = encode(onlyKey, change.Graph)
	}
	c.steps, stepsErr = encode(stepIndex, change.Steps...)
	c.events, eventsErr = encode(eventSequence, change.Events...)
	return c, errors.Join(recordErr, graphErr, stepsErr, eventsErr)
}

// onlyKey is the key function for a bucket that holds a single message.
func onlyKey[M any](M) uint64 { return 0 }

func stepIndex(step *storev1.Step) uint64 { return uint64(step.GetResource().GetIndex()) }

func eventSequence(event *v1.Event) uint64 { return uint64(event.GetSequence()) }

func (c *encodedChange) apply(tx *bbolt.Tx, position uint64) error {
	key := encodeKey(position)
	parts := tx.Bucket(jobsBucket).Bucket(key)
	err := errors.Join(
		tx.Bucket(recordsBucket).Put(key, c.recordData),
		putAll(parts, requestBucket, bbolt.DefaultFillPercent, c.request),
		putAll(parts, graphBucket, bbolt.DefaultFillPercent, c.graph),
		putAll(parts, stepsBucket, stepsFill, c.steps),
		putAll(parts, eventsBucket, eventsFill, c.events),
	)
	if err != nil || !c.record.GetJob().GetDone() {
		return err
	}
	return errors.Join(
		tx.Bucket(unfinishedBucket).Delete(key),
		tx.Bucket(endedBucket).Put(endedKey(position, c.record), []byte(c.record.GetJob().GetId())),
	)
}

func putAll(parent *bbolt.Bucket, name []byte, fill float64, entries []entry) error {
	if len(entries) == 0 {
		return nil
	}
	bucket := parent.Bucket(name)
	bucket.FillPercent = fill
	for _, e := range entries {
		if err := bucket.Put(e.key, e.value); err != nil {
			return err
		}
	}
	return nil
}
