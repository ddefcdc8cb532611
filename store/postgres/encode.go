package postgres

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/store"
)

// encodedChange is a store.Change as a statement's arguments. Nil is NULL.
type encodedChange struct {
	record, graph []byte
	state         int32
	ended         *time.Time
	indexes       []int32
	steps, events [][]byte
}

func encodeChange(id string, last int64, change store.Change) (*encodedChange, error) {
	if err := change.Check(id, last); err != nil {
		return nil, jobError(id, err)
	}
	job := change.Record.GetJob()
	c := &encodedChange{state: int32(job.GetState())}
	if job.GetDone() {
		c.ended = new(job.GetEndTime().AsTime())
	}
	for _, step := range change.Steps {
		c.indexes = append(c.indexes, step.GetResource().GetIndex())
	}
	var errs [4]error
	c.record, errs[0] = proto.Marshal(change.Record)
	if change.Graph != nil {
		c.graph, errs[1] = proto.Marshal(change.Graph)
	}
	c.steps, errs[2] = encodeAll(change.Steps)
	c.events, errs[3] = encodeAll(change.Events)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, jobError(id, err)
	}
	return c, nil
}

func encodeAll[M proto.Message](messages []M) (all [][]byte, err error) {
	all = make([][]byte, len(messages))
	for i, message := range messages {
		all[i], err = proto.Marshal(message)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// message is a pointer to a Protobuf struct.
type message[T any] interface {
	*T
	proto.Message
}

func decode[T any, M message[T]](data []byte) (M, error) {
	decoded := M(new(T))
	if err := proto.Unmarshal(data, decoded); err != nil {
		return nil, unavailable(fmt.Errorf("a stored %s is damaged: %w", proto.MessageName(decoded).Name(), err))
	}
	return decoded, nil
}

func decodeAll[T any, M message[T]](rows [][]byte) (all []M, err error) {
	all = make([]M, len(rows))
	for i, data := range rows {
		all[i], err = decode[T, M](data)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func ownerKey(owner store.Owner) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q", owner.Cluster, owner.User))
	return sum[:]
}

func requestKey(record *storev1.Record) []byte {
	if record.GetRequestId() == "" {
		return nil
	}
	return store.RequestKey(record.GetCaller(), record.GetRequestId())
}
